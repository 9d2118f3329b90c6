#pragma once

#include "backends/gpu/gpu.h"

namespace plait::gpu::opencl {

/// The devices of all platforms, GPUs first. Throws Error, with the cause, if there are none.
std::vector<DeviceListing> list_devices();

std::unique_ptr<Device> open_device(int number);

}  // namespace plait::gpu::opencl
