#pragma once

#include "backends/backend.h"
#include "backends/gpu/gpu.h"

namespace plait::gpu {

/// Schedules the group and prints it. Throws UnsupportedError, with the reason, if this GPU cannot
/// run the result.
std::unique_ptr<KernelSource> generate_kernel(const kernel::Request& request, Gpu& gpu,
                                              const Target& target);

}  // namespace plait::gpu
