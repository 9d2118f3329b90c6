#pragma once

#include <tuple>
#include <utility>
#include <vector>

#include "plait/tensor.h"

/// Operators for front ends that differentiate by themselves, and so save results for a backward
/// operator. They take floats of at least 32 bits, and may change in any release.
namespace plait::detail {

/// `x` with mean 0 and variance 1 over `axes`, its mean, and its inverse standard deviation.
PLAIT_API Tensors standardize_with_statistics(const Tensor& x, const std::vector<int64_t>& axes,
                                              double epsilon);
PLAIT_API Tensor standardize_backward(const Tensor& cotangent, const Tensor& x, const Tensor& mean,
                                      const Tensor& inverse_deviation,
                                      const std::vector<int64_t>& axes);

PLAIT_API Tensor softmax_backward(const Tensor& cotangent, const Tensor& result, int64_t axis);
PLAIT_API Tensor log_softmax_backward(const Tensor& cotangent, const Tensor& result, int64_t axis);

/// The `order`-norm of the difference between each row of `x` and each row of `y`.
PLAIT_API Tensor distances(const Tensor& x, const Tensor& y, double order);
/// The cotangent of `x`. Under the maximum norm, each of several largest differences gets it whole.
PLAIT_API Tensor distances_backward(const Tensor& cotangent, const Tensor& x, const Tensor& y,
                                    double order, const Tensor& result);

PLAIT_API Tensor cumulative_logsumexp(const Tensor& x, int64_t axis);
/// The running maximum or minimum of any real type, and the last position where it or a NaN stands.
PLAIT_API std::pair<Tensor, Tensor> cumulative_extreme(const Tensor& x, int64_t axis, bool largest);

/// Multiplies each row of `x` [rows, in] by the matrix of `weights` [groups, in, out] that its
/// element of `groups` names.
PLAIT_API Tensor matmul_by_group(const Tensor& x, const Tensor& weights, const Tensor& groups);

/// Groups the equal rows of a matrix, in lexicographic order. Gives the first row of each group,
/// the group of each row, and the size of each group.
PLAIT_API std::tuple<Tensor, Tensor, Tensor> group_equal_rows(const Tensor& matrix);

}  // namespace plait::detail
