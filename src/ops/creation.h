#pragma once

#include "graph/primitives.h"

// Operators that make tensors out of numbers and sizes.

namespace plait::ops {

/// A tensor of rank 0 with the element type of `like`.
Tensor scalar_like(const Tensor& like, double value);
/// An int64 tensor of rank 0.
Tensor size_value(const Expr& size);
/// An int64 tensor of rank 1.
Tensor size_list(const Shape& sizes);

/// Repeats a tensor of one element.
Tensor full(const Shape& shape, const Tensor& value);

/// Each element's position along `axis`, as int64.
Tensor positions(const Shape& shape, int axis);
Tensor arange(const Expr& start, const Expr& stop, int64_t step);

}  // namespace plait::ops
