#pragma once

#include <limits>
#include <optional>
#include <string_view>

#include "base/text.h"
#include "graph/assumptions.h"
#include "graph/primitives.h"
#include "plait/creation.h"
#include "plait/elementwise.h"
#include "plait/indexing.h"
#include "plait/manipulation.h"
#include "plait/reductions.h"
#include "plait/types.h"

// What the other operators, the passes and the front ends build on, besides the public API. Each
// part is defined in the file of its subject.

namespace plait::ops {

// The checks that operators of every family make. Each throws ArgumentError, and `name` is the
// operator to blame.

[[noreturn]] void refuse_type(std::string_view name, DType dtype);

void check_floats(const Tensor& x, std::string_view name);

/// `what` is the operand's role, without an article: "bias".
void check_shape(const Tensor& x, const Shape& shape, std::string_view name, std::string_view what);

/// Checks as check_shape does, and gives `x` with its sizes spelled as in `shape`.
Tensor with_shape(const Tensor& x, const Shape& shape, std::string_view name,
                  std::string_view what);

/// A condition, which must be one bool, in rank 0.
Tensor as_truth(const Tensor& condition, std::string_view name);

/// Has the plan fail with `message` at this point, unless the bool `truth` of rank 0 holds.
void require(const Tensor& truth, std::string_view message);
/// As `require`, for what the trace has assumed about sizes from data.
void require_assumed(const Tensor& truth, std::string_view message);

// How tensors and plain numbers come to one element type. `name` is the operator to blame.

/// A number becomes a tensor of rank 0: by default a bool, an int64, or of the default float type
/// or its complex one. An integer that does not fit `dtype` is an error.
Tensor to_tensor(const Operand& operand, std::optional<DType> dtype = {});

/// The operands in their common type, each with its own shape.
Tensors promote(const std::vector<Operand>& operands, std::string_view name);
/// As `promote`, but of the default float type if the common type is an integer or bool.
Tensors promote_inexact(const std::vector<Operand>& operands, std::string_view name);

/// Integers and bools in the default float type, and anything else as it is.
Tensor inexact(const Tensor& x);
/// As `inexact`, but complex numbers and strings are an error.
Tensor as_real_float(const Tensor& x, std::string_view name);

/// A tensor of rank 0 with the element type of `like`.
Tensor scalar_like(const Tensor& like, double value);
Tensor zeros_of(const TensorType& type);

/// An int64 tensor of rank 0.
Tensor size_value(const Expr& size);
/// An int64 tensor of rank 1.
Tensor size_list(const Shape& sizes);

/// A user's shape, which must have no negative size. `name` is the operator to blame.
Shape checked_shape(const SizeList& sizes, std::string_view name);
/// The value of an operand that is a plain integer or a size.
std::optional<Expr> plain_integer(const Operand& operand);
/// An integer operand as int64. A uint64 beyond that range saturates, so that it stays out of
/// range.
Tensor as_int64(const Operand& operand, std::string_view name);

/// Each element's position along `axis`, as int64.
Tensor positions(const Shape& shape, int axis);
Tensor integer_range(const Expr& start, const Expr& stop, int64_t step);

// What the elementwise operators are built from.

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The operands broadcast, and must have one element type. `name` is the operator to blame.
Tensor elementwise(MapOp op, const Tensors& operands, std::string_view name = {});

/// As `astype`, but a complex number converts to its real part.
Tensor cast(const Tensor& x, DType dtype);

/// A half type as float32, and anything else as it is.
Tensor widen(const Tensor& x);

/// Runs `function` in float32 if `x` has a half type, and rounds once at the end.
Tensor widened(const Tensor& x, const std::function<Tensor(const Tensor&)>& function);

/// A function of real numbers that brings its own derivative. Neither sees a half type.
Tensor with_slope(std::string_view name, const Tensor& x, Tensor (*value)(const Tensor& x),
                  Tensor (*slope)(const Tensor& x, const Tensor& result));

/// A polynomial by Horner's rule. The coefficients start with the constant.
Tensor polynomial(const Tensor& x, const std::vector<double>& coefficients);

/// The result has the element type of `base`, whatever that of `exponent` is.
Tensor power(const Tensor& base, const Tensor& exponent);

// What the operators that rearrange elements are made of.

/// The axis as a position in [0, rank). `name` is the operator to blame.
int normalize_axis(int64_t axis, int rank, std::string_view name);
/// As `normalize_axis`, for a list, which must not repeat an axis.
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
/// `pad` for one axis.
Tensor pad_axis(const Tensor& x, int axis, const Expr& before, const Expr& after,
                const Tensor& fill);

/// Throws unless Reduce, Scan and Scatter can combine elements of `x` by `op`.
void check_reducible(MapOp op, const Tensor& x, std::string_view name);
/// The type that sums and products have by default.
DType summation_type(DType dtype);
/// Whether each element differs from zero, or from the empty string.
Tensor truth_of(const Tensor& x);

/// These reductions keep the element type, and the reduced axes with size 1.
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

/// Some elements of a tensor, arranged in `shape`, in the terms that Gather and Scatter share: each
/// is at `indices`, except that `positions[n]` gives its place along `axes[n]`.
struct Selection {
  Tensor read(const Tensor& x) const;
  /// `x` with `values`, of this shape, combined into the elements by `op` or written over them.
  Tensor write(const Tensor& x, const Tensor& values, std::optional<MapOp> op = {}) const;
  /// `values` in the element type of `x`, broadcast to this shape.
  Tensor fit(const Tensor& x, const Operand& values, std::string_view name) const;

  Shape shape;
  Indices indices;
  std::vector<int> axes = {};
  Tensors positions = {};
};

/// As ONNX's GatherElements: `take_along_axis`, but off the axis `indices` may be smaller than `x`,
/// and does not broadcast.
Tensor gather_elements(const Tensor& x, const Tensor& indices, int64_t axis);

/// These scatters write where `gather_elements` and `gather_nd` read, with `reduce` as
/// `put_along_axis` has it. The updates do not broadcast.
Tensor scatter_elements(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis,
                        const std::string& reduce);
Tensor scatter_coordinates(const Tensor& x, const Tensor& indices, const Tensor& updates,
                           const std::string& reduce);

/// Integer positions along an axis of this size, as int64. Negative ones are moved past its end, so
/// that a lookup refuses them instead of counting from the back.
Tensor without_wrapping(const Tensor& places, const Expr& size);

/// Integers as int64. One outside [0, limit) is an error when the program runs.
Tensor integers_below(const Tensor& values, const Expr& limit);

/// From the number of a round, an int64 of rank 0, and the state before it: the state after it,
/// and then any values to keep from the round.
using Round = std::function<Tensors(const Tensor& number, const Tensors& state)>;

/// A loop inside the plan, whose body is traced once and may use the tensors around it. Gives the
/// last state, and then each kept value stacked along a new first axis of size `rounds`.
Tensors repeat_rounds(const Expr& rounds, const Tensors& initial, const Round& round);

// Selections and groupings that are built on sorting.

/// Equality under which all NaNs are one value.
Tensor is_same_value(const Tensor& x, const Tensor& y);

/// The groups of equal rows in a matrix.
struct DistinctRows {
  DistinctRows in_order_of_appearance() const;

  /// For each group, where it first stands, and how many rows it has.
  Tensor firsts;
  Tensor counts;
  /// For each row, its group.
  Tensor numbers;
};

/// The groups are in lexicographic order, and all NaNs count as one value.
DistinctRows distinct_rows(const Tensor& matrix);

}  // namespace plait::ops
