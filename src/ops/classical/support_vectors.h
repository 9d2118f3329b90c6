#pragma once

#include "graph/node.h"

// The parts of a support vector machine. A *pair* is two classes i < j, in row-major order.

namespace plait::ops {

struct SvmKernel {
  enum class Kind : uint8_t { Linear, Polynomial, Radial, Sigmoid };

  /// [rows, vectors]: the kernel of each row of `x` with each of `vectors`.
  Tensor operator()(const Tensor& x, const Tensor& vectors) const;

  Kind kind = Kind::Linear;
  double gamma = 0;
  double offset = 0;
  double degree = 0;
};

/// [rows, pairs]: how far each pair's first class is ahead. The vectors come class by class, in
/// `counts`, and `coefficients` [classes - 1, vectors] has a row for each other class, as in
/// libsvm.
Tensor pairwise_decisions(const Tensor& kernels, const Tensor& coefficients, const Sizes& counts);

/// [rows, classes]: the number of pairs that each class wins.
Tensor pairwise_wins(const Tensor& decisions, int64_t classes);

/// [rows, classes]: probabilities that agree with those that each pair gives its first class. This
/// is the second method of Wu, Lin and Weng (2004), stopped where libsvm stops it.
Tensor couple_probabilities(const Tensor& pairwise, int64_t classes);

}  // namespace plait::ops
