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

}  // namespace plait::gpu
