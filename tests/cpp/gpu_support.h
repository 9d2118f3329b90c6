#pragma once

#include "backends/gpu/backend.h"
#include "support.h"

namespace plait::testing {

/// Runs once for each kind of GPU. Without NVIDIA's driver or its mock, CUDA is skipped.
class GpuTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  gpu::Gpu& device() const;
  /// With no libraries. A few blocks fill it, so that small operands reach every bucket.
  gpu::Target small_target() const;
  CompiledFunction compile_for(const gpu::Target& target, const std::vector<TensorType>& types,
                               const Definition& definition) const;

  /// Runs with each output between sentinels, and all arrays `shift` elements off a whole vector.
  void expect_matches(CompiledFunction& function, const std::vector<Array>& inputs,
                      const std::vector<Array>& expected, double tolerance, int shift = 0) const;

  /// Against the CPU, on random values, for each list of symbols.
  void check_sizes(const std::vector<TensorType>& types, const Definition& definition,
                   const std::vector<Sizes>& cases, double tolerance = 1e-5) const;
};

inline auto gpu_kinds() { return ::testing::Values("opencl", "cuda"); }
inline std::string kind_name(const ::testing::TestParamInfo<std::string>& info) {
  return info.param;
}

}  // namespace plait::testing
