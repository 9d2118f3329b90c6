#pragma once

#include "backends/gpu/backend.h"
#include "plait/device.h"

namespace plait::gpu::cuda {

/// Makes the backend for a device that `open_device` gave.
std::shared_ptr<const Backend> make_backend(Device& device, const DeviceOptions& options);

}  // namespace plait::gpu::cuda
