#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/node.h"
#include "plait/jit.h"
#include "runtime/execution/executable.h"

// These functions tell people what a plan does and what it costs.

namespace plait {

std::string describe_steps(const Executable& executable);

/// Describes the steps, and the memory that they take.
std::string describe(const Executable& executable, const Sizes& symbols, int threads);

/// Runs once, and times each step and each thread's part in it.
std::vector<KernelProfile> profile_steps(const Executable& executable,
                                         std::span<const Array> inputs, const Sizes& symbols,
                                         int threads);

/// Finds where a NaN in a function's outputs came from.
class NanSearch {
 public:
  explicit NanSearch(Function function);

  /// Gives the function with more outputs: for each of its values, whether that holds a NaN.
  Function instrumented() const;

  /// Takes the outputs that `instrumented` added, and throws if one of the function's own holds a
  /// NaN.
  void report(std::span<const Array> flags) const;

 private:
  Function function_;
  Tensors values_;
};

}  // namespace plait
