#pragma once

#include "graph/primitives.h"

// Operators that read at positions given by tensors. Negative positions count from the end, and one
// out of range is an error.

namespace plait::ops {

/// Replaces `axis` of `x` by the axes of `positions`.
Tensor take(const Tensor& x, const Tensor& positions, int64_t axis);

/// Has the shape of `positions`, which gives each element's place along `axis`.
Tensor take_along_axis(const Tensor& x, const Tensor& positions, int64_t axis);

/// The last axis of `positions` holds coordinates into the axes of `x` that follow the first
/// `batch_rank`, which the two share.
Tensor take_coordinates(const Tensor& x, const Tensor& positions, int64_t batch_rank);

}  // namespace plait::ops
