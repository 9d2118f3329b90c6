#pragma once

#include <span>

#include "graph/node.h"

namespace plait {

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
