#pragma once

#include <string_view>

#include "graph/primitives.h"

// Operators that rearrange elements. A negative axis counts from the end.

namespace plait::ops {

/// The axis as a position in [0, rank). `name` is the operator to blame.
int normalize_axis(int64_t axis, int rank, std::string_view name);
/// The same for a list, which must not repeat an axis.
std::vector<int> normalize_axes(const Sizes& axes, int rank, std::string_view name);

/// The shape that NumPy's rules give, or nothing if the two do not broadcast.
std::optional<Shape> broadcast_shapes(const Shape& left, const Shape& right);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
Tensors broadcast_together(const Tensors& operands, std::string_view name);

/// One size may be the constant -1, which stands for whatever is left.
Tensor reshape(const Tensor& x, Shape shape);
Tensor permute(const Tensor& x, const Sizes& order);
Tensor swap_axes(const Tensor& x, int64_t first, int64_t second);
Tensor squeeze(const Tensor& x, const Sizes& axes);
Tensor unsqueeze(const Tensor& x, const Sizes& axes);
Tensor flip(const Tensor& x, int64_t axis);
Tensor tile(const Tensor& x, const Shape& repeats);

/// `size` elements from `start`, `step` apart. The caller sees to it that they exist.
Tensor narrow(const Tensor& x, int axis, const Expr& start, const Expr& size, int64_t step = 1);
/// As ONNX's Slice: negative ends count from the back, and both are clamped.
Tensor slice(const Tensor& x, int64_t axis, const Expr& start, const Expr& stop, int64_t step);
Tensors split(const Tensor& x, int64_t axis, const Shape& sizes);
Tensor concat(Tensors pieces, int64_t axis);

/// Adds `before` and `after` elements of the scalar `fill` to each axis. Negative counts crop.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Tensor& fill);

}  // namespace plait::ops
