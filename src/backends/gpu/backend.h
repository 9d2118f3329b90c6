#pragma once

#include "backends/backend.h"
#include "backends/gpu/gpu.h"

namespace plait::gpu {

/// Generates every kernel. A vendor's backend adds its libraries to this.
class GpuBackend : public Backend {
 public:
  GpuBackend(Gpu& gpu, const Target& target) : gpu_(gpu), target_(target) {}

  Device* device() const override { return &gpu_; }
  std::optional<Schedule> claims(const Composite& composite) const override;
  Function arrange(const Function& function) const override;
  ReductionSplit reduction_split() const override;
  Function lay_out(const Function& function) const override;
  std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const override;

 private:
  Gpu& gpu_;
  const Target target_;
};

}  // namespace plait::gpu
