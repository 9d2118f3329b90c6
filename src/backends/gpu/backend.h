#pragma once

#include "backends/backend.h"
#include "backends/gpu/gpu.h"

namespace plait::gpu {

/// The backend that generates every kernel. A vendor's backend derives from it to add libraries.
class GpuBackend : public Backend {
 public:
  GpuBackend(Gpu& gpu, const Target& target) : gpu_(gpu), target_(target) {}

  Device* device() const override { return &gpu_; }
  std::optional<Schedule> claims(const Composite& composite) const override;
  BackendPasses passes() const override;
  std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const override;

 private:
  Gpu& gpu_;
  const Target target_;
};

/// Schedules the group and prints it. Throws UnsupportedError, with the reason, if this GPU cannot
/// run the result.
std::unique_ptr<KernelSource> generate_kernel(const kernel::Request& request, Gpu& gpu,
                                              const Target& target);

}  // namespace plait::gpu
