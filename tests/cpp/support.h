#pragma once

#include <gtest/gtest.h>

#include <random>

#include "backends/cpu/target.h"
#include "graph/primitives.h"
#include "program/program.h"

namespace plait::testing {

/// An array between sentinels and the end of the mapped memory, so that going past it is a fault.
class FencedArray {
 public:
  FencedArray(DType dtype, const Sizes& sizes);
  /// Whether nothing has overwritten the sentinels.
  bool is_intact() const;

  Array array;

 private:
  std::span<std::byte> before_;
};

/// Set by `make test-all`, for which the heavy suites run whole instead of as a sample.
bool is_exhaustive();

/// Where a sample of `size` starts among `total` cases. `make test` moves it with each commit.
int sample_start(int size, int total);

/// The schedules of AVX2, AVX-512 and NEON, all in the host's instructions.
std::vector<cpu::Target> emulated_targets();

/// The same three in their own instructions, to compile for but not to run.
std::vector<cpu::Target> foreign_targets();

/// Small operands then cross the boundaries of blocks and of row tiles.
cpu::Target with_tiny_caches(cpu::Target target);

Array random_floats(const Sizes& sizes, uint64_t seed);
Array random_values(DType dtype, const Sizes& sizes, uint64_t seed);

/// A Program of one graph on one backend, which takes and gives arrays.
class CompiledFunction {
 public:
  struct Bound {
    std::shared_ptr<const Executable> executable;
    Sizes symbols;
  };

  CompiledFunction(const Signature& signature, const GraphBuilder& build,
                   std::shared_ptr<const Backend> backend, int threads);

  std::shared_ptr<const Executable> compile_ahead() { return program_->compile_ahead(source_); }
  Bound prepare_call(std::span<const Array> inputs);
  /// Gives the results in the host's memory.
  std::vector<Array> operator()(std::span<const Array> inputs);
  int threads() const { return program_->threads(); }
  int compile_count() const { return program_->compile_count(); }

 private:
  Source source_;
  std::unique_ptr<Program> program_;
};

Signature signature_of(const std::vector<TensorType>& types);
CompiledFunction compile(const std::vector<TensorType>& types, const Definition& definition,
                         const cpu::Target& target = cpu::host_target(), int threads = 2);

/// NaNs and infinities must be in the same places. `tolerance` is relative to the largest element.
::testing::AssertionResult agree(const Array& actual, const Array& expected, double tolerance);

/// Runs on the CPU with each input and output between sentinels and an unmapped page, and compares
/// with the reference backend.
void expect_matches_reference(CompiledFunction& function, const std::vector<TensorType>& types,
                              const Definition& definition, const std::vector<Array>& inputs,
                              double tolerance);

/// The same for each list of symbols in `cases`, on each emulated target with tiny caches.
void check_on_every_target(const std::vector<TensorType>& types, const Definition& definition,
                           const std::vector<Sizes>& cases, double tolerance = 1e-5);

Plan plan_of(const std::vector<TensorType>& types, const Definition& definition,
             const cpu::Target& target = cpu::host_target());
/// Such as "contraction rows".
std::string schedules_in(const Plan& plan);

int64_t weight_bytes(const Plan& plan);

/// Runs a backend's passes up to constant folding, for tests that must not run any kernel.
Function with_packed_weights(const Backend& backend, Function function);

}  // namespace plait::testing
