#pragma once

#include "graph/node.h"

namespace plait {

/// The order in which each stored value of a fused graph lays out its axes.
///
/// Values are row-major, except around attention. Its result is written in the order that it is
/// read in, which puts the heads side by side again without a copy. A mask that several layers
/// share is written in the order that they read it in.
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
