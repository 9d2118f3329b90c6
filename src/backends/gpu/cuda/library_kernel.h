#pragma once

#include "backends/backend.h"
#include "backends/gpu/cuda/libraries.h"
#include "plait/device.h"

namespace plait::gpu::cuda {

/// The kernel for a request with the Library schedule. Where the library declines a call, the
/// generated kernel runs in its place, or with `strict` the call fails.
std::unique_ptr<KernelSource> call_library(const kernel::Request& request, Library& library,
                                           CudaDevice& device, const DeviceOptions& options);

}  // namespace plait::gpu::cuda
