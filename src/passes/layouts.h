#pragma once

#include "graph/node.h"

namespace plait {

/// The order in which each stored value of a fused graph lays out its axes.
///
/// Values are row-major, except that a result that is only read through a transposition is written
/// in its readers' order. That is how the heads of an attention come to be side by side again
/// without a copy.
class Layouts {
 public:
  explicit Layouts(const Function& fused);

  /// In elements.
  Shape strides(const Tensor& stored) const;

 private:
  /// Outermost axis first.
  TensorMap<std::vector<int>> orders_;
};

}  // namespace plait
