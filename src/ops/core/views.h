#pragma once

#include <string_view>

#include "graph/primitives.h"
#include "plait/manipulation.h"

// What the operators that rearrange elements are made of.

namespace plait::ops {

/// The axis as a position in [0, rank). `name` is the operator to blame.
int normalize_axis(int64_t axis, int rank, std::string_view name);
/// The same for a list, which must not repeat an axis.
std::vector<int> normalize_axes(const Sizes& axes, int rank, std::string_view name);

/// Whether `size` is not negative. Passes ask too, when it is too late for a guard.
bool is_valid_size(const Expr& size);

/// The axes as given, or all of them.
Sizes listed_axes(const Axes& axes, int rank);

/// The shape that NumPy's rules give, or nothing if the two do not broadcast.
std::optional<Shape> broadcast_shapes(const Shape& left, const Shape& right);
Tensors broadcast_together(const Tensors& operands, std::string_view name);
/// Where each element of `to` is read in `from`, or nothing if `from` does not broadcast to it.
std::optional<Indices> broadcast_indices(const Shape& from, const Shape& to);
/// `broadcast_to`, for an operator that is to be blamed by name.
Tensor broadcast_operand(const Tensor& x, const Shape& shape, std::string_view name);

Tensor permute(const Tensor& x, const Sizes& order);

/// `size` positions from `start`, `step` apart.
struct Span {
  Expr start;
  Expr size;
  int64_t step = 1;
};

/// What Python's slice takes of an axis: negative ends count from the back, and both are clamped.
Span resolve_slice(const Expr& size, const std::optional<Expr>& start,
                   const std::optional<Expr>& stop, int64_t step);

/// `size` elements from `start`, `step` apart. The caller sees to it that they exist.
Tensor narrow(const Tensor& x, int axis, const Expr& start, const Expr& size, int64_t step = 1);
/// As ONNX's Slice, which differs from Python's in moving a start before the axis onto it.
Tensor slice(const Tensor& x, int64_t axis, const Expr& start, const Expr& stop, int64_t step);

/// Adds `before` and `after` elements of the scalar `fill` to each axis. Negative counts crop.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Tensor& fill);
/// The same for one axis.
Tensor pad_axis(const Tensor& x, int axis, const Expr& before, const Expr& after,
                const Tensor& fill);

}  // namespace plait::ops
