#include "ops/linear_algebra.h"

#include "base/text.h"
#include "graph/assumptions.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace plait::ops {
namespace {

[[noreturn]] void fail_matmul(const Tensor& left, const Tensor& right, std::string_view why) {
  fail<ArgumentError>("matmul: {}: {} x {}", why, type_of(left), type_of(right));
}

Shape batch_of(const Tensor& matrix) { return part(shape_of(matrix), 0, rank_of(matrix) - 2); }

/// With one column there is nothing to put in a contraction's lanes, but a sum can use them.
Tensor multiply_column(const Tensor& left, const Tensor& column) {
  return widened(left, [&](const Tensor& wide) {
    return sum(wide * cast(swap_axes(column, -1, -2), wide.dtype()), {-1});
  });
}

}  // namespace

Tensor matmul(const Tensor& left, const Tensor& right) {
  if (left.dtype() != right.dtype()) fail_matmul(left, right, "the element types differ");
  if (left.dtype() == DType::Bool) fail_matmul(left, right, "not defined for bool");
  if (rank_of(left) == 0 || rank_of(right) == 0) fail_matmul(left, right, "an operand has rank 0");
  const Tensor rows = rank_of(left) == 1 ? unsqueeze(left, {0}) : left;
  const Tensor columns = rank_of(right) == 1 ? unsqueeze(right, {1}) : right;
  const Expr& depth = shape_of(rows).back();
  if (!assume_equal(depth, shape_of(columns).rbegin()[1])) {
    fail_matmul(left, right, "inner sizes differ");
  }
  const std::optional<Shape> batch = broadcast_shapes(batch_of(rows), batch_of(columns));
  if (!batch) fail_matmul(left, right, "the batch axes do not broadcast");

  Shape right_batch = joined(Shape(batch->size() - batch_of(columns).size(), 1), batch_of(columns));
  for (int axis = 0; axis < count(right_batch); ++axis) {
    if (right_batch[axis] != 1) right_batch[axis] = (*batch)[axis];
  }
  const Expr& width = shape_of(columns).back();
  const Tensor first = broadcast_to(rows, joined(*batch, {shape_of(rows).rbegin()[1], depth}));
  const Tensor second = broadcast_to(columns, joined(right_batch, {depth, width}));
  const Tensor product = width == 1 ? multiply_column(first, second) : contract(first, second);

  Sizes promoted;
  if (rank_of(left) == 1) promoted.push_back(-2);
  if (rank_of(right) == 1) promoted.push_back(-1);
  return squeeze(product, promoted);
}

Tensor pack_panels(const Tensor& matrix, int width) {
  const auto definition = [&](const Tensors& operands) -> Tensors {
    const int axis = rank_of(matrix) - 2;
    const Expr& columns = shape_of(matrix).back();
    const Shape shape =
        joined(batch_of(matrix), {ceil_divide(columns, width), shape_of(matrix)[axis], width});
    const Indices at = identity_indices(shape);
    const Expr column = at[axis] * width + at[axis + 2];
    return {reindex_or(operands[0], shape, joined(part(at, 0, axis), {at[axis + 1], column}),
                       {columns - 1 - column}, scalar_like(matrix, 0))};
  };
  return composite(std::string(pack_panels_name), {width}, {matrix}, definition)[0];
}

Tensor unpack_panels(const Tensor& panels, const Expr& columns) {
  const int axis = rank_of(panels) - 3;
  const Expr& width = shape_of(panels).back();
  const Shape shape =
      joined(part(shape_of(panels), 0, axis), {shape_of(panels)[axis + 1], columns});
  const Indices at = identity_indices(shape);
  return reindex(panels, shape,
                 joined(part(at, 0, axis),
                        {floor_divide(at.back(), width), at[axis], modulo(at.back(), width)}));
}

}  // namespace plait::ops
