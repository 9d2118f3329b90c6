#pragma once

#include <optional>

#include "graph/node.h"

// The operators on matrices that run as loops inside the plan.

namespace plait::ops {

/// The determinant of each matrix, by Gaussian elimination with partial pivoting.
Tensor determinant(const Tensor& x);

/// The products of a mixture of experts. Each row of `x` [rows, in] is multiplied by the matrices
/// of `weights` that its row of `choices` [rows, k] names, which gives [rows, k, out]. `weights` is
/// [groups, in, out], or if transposed [groups, out, in], and `bias` is [groups, out].
Tensor grouped_matmul(const Tensor& x, const Tensor& weights, const Tensor& choices,
                      const std::optional<Tensor>& bias, bool is_transposed);

}  // namespace plait::ops
