#pragma once

#include <string_view>

#include "graph/primitives.h"
#include "plait/reductions.h"

namespace plait::ops {

/// Throws unless Reduce, Scan and Scatter can combine elements of `x` by `op`.
void check_reducible(MapOp op, const Tensor& x, std::string_view name);
/// The type that sums and products have by default.
DType summation_type(DType dtype);
/// Whether each element differs from zero, or from the empty string.
Tensor truth_of(const Tensor& x);

/// These keep the element type, and the reduced axes with size 1.
Tensor sum_over(const Tensor& x, const Sizes& axes);
Tensor prod_over(const Tensor& x, const Sizes& axes);
Tensor max_over(const Tensor& x, const Sizes& axes);
Tensor min_over(const Tensor& x, const Sizes& axes);
Tensor mean_over(const Tensor& x, const Sizes& axes);
Tensor norm_over(const Tensor& x, const Sizes& axes);

/// The position of the first NaN, or else of the first extreme element.
Tensor argmax_over(const Tensor& x, int64_t axis);
Tensor argmin_over(const Tensor& x, int64_t axis);

/// log(cumulative_sum(exp(x))) of float32 or float64, without overflow.
Tensor running_log_sum_exp(const Tensor& x, int axis);

}  // namespace plait::ops
