#pragma once

#include "graph/primitives.h"

// Reductions. The reduced axes stay, with size 1.

namespace plait::ops {

Tensor sum(const Tensor& x, const Sizes& axes);
Tensor prod(const Tensor& x, const Sizes& axes);
Tensor max(const Tensor& x, const Sizes& axes);
Tensor min(const Tensor& x, const Sizes& axes);
Tensor mean(const Tensor& x, const Sizes& axes);
Tensor norm(const Tensor& x, const Sizes& axes);

/// The position of the first NaN, or else of the first extreme element.
Tensor argmax(const Tensor& x, int64_t axis);
Tensor argmin(const Tensor& x, int64_t axis);

Tensor cumulative_sum(const Tensor& x, int64_t axis);

}  // namespace plait::ops
