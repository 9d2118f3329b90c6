#include "ops/linalg/linear_algebra.h"

#include "base/narrow_types.h"
#include "ops/linalg/factorizations.h"

namespace plait {

using namespace ops;

namespace {

[[noreturn]] void fail_matmul(const Tensor& left, const Tensor& right, std::string_view why) {
  fail<ArgumentError>("matmul: {}: {} x {}", why, type_of(left), type_of(right));
}

/// With one column there is nothing to put in a contraction's lanes, but a sum can use them.
Tensor multiply_column(const Tensor& left, const Tensor& column) {
  return widened(left, [&](const Tensor& wide) {
    return sum_over(wide * cast(swapaxes(column, -1, -2), wide.dtype()), {-1});
  });
}

/// Takes operands that fit the Contract primitive, in any type of number.
Tensor multiply_matrices(const Tensor& left, const Tensor& right) {
  if (is_complex(left.dtype())) {
    const Tensor a = real(left);
    const Tensor b = imag(left);
    const Tensor c = real(right);
    const Tensor d = imag(right);
    return complex(multiply_matrices(a, c) - multiply_matrices(b, d),
                   multiply_matrices(a, d) + multiply_matrices(b, c));
  }
  if (is_packed(left.dtype())) {
    const DType wide = unpacked_type(left.dtype());
    return cast(multiply_matrices(cast(left, wide), cast(right, wide)), left.dtype());
  }
  return shape_of(right).back() == 1 ? multiply_column(left, right) : contract(left, right);
}

Tensors factors_of(const Tensor& left, const Tensor& right, std::string_view name) {
  Tensors factors = promote({left, right}, name);
  check_reducible(MapOp::Add, factors[0], name);
  return factors;
}

}  // namespace

Tensor matmul(const Tensor& left, const Tensor& right, std::optional<DType> dtype) {
  if (dtype) return matmul(cast(left, *dtype), cast(right, *dtype));
  if (rank_of(left) == 0 || rank_of(right) == 0) fail_matmul(left, right, "an operand has rank 0");
  const Tensors factors = factors_of(left, right, "matmul");
  const Tensor rows = rank_of(left) == 1 ? expand_dims(factors[0], 0) : factors[0];
  const Tensor columns = rank_of(right) == 1 ? expand_dims(factors[1], 1) : factors[1];
  const Expr& depth = shape_of(rows).back();
  if (!assume_equal(depth, shape_of(columns).rbegin()[1])) {
    fail_matmul(left, right, "inner sizes differ");
  }
  const std::optional<Shape> batch = broadcast_shapes(batch_shape(rows), batch_shape(columns));
  if (!batch) fail_matmul(left, right, "the batch axes do not broadcast");

  Shape right_batch =
      joined(Shape(batch->size() - batch_shape(columns).size(), 1), batch_shape(columns));
  for (int axis = 0; axis < count(right_batch); ++axis) {
    if (right_batch[axis] != 1) right_batch[axis] = (*batch)[axis];
  }
  const Expr& width = shape_of(columns).back();
  const Tensor first = broadcast_to(rows, joined(*batch, {shape_of(rows).rbegin()[1], depth}));
  const Tensor second = broadcast_to(columns, joined(right_batch, {depth, width}));

  Sizes promoted;
  if (rank_of(left) == 1) promoted.push_back(-2);
  if (rank_of(right) == 1) promoted.push_back(-1);
  return squeeze(multiply_matrices(first, second), promoted);
}

Tensor vecdot(const Tensor& left, const Tensor& right, int64_t axis) {
  const Tensors factors = factors_of(left, right, "vecdot");
  const Tensor first = moveaxis(factors[0], normalize_axis(axis, rank_of(left), "vecdot"), -1);
  const Tensor second = moveaxis(factors[1], normalize_axis(axis, rank_of(right), "vecdot"), -1);
  if (!assume_equal(shape_of(first).back(), shape_of(second).back()) ||
      !broadcast_shapes(shape_of(first), shape_of(second))) {
    fail<ArgumentError>("vecdot: {} and {} hold no matching vectors along axis {}", type_of(left),
                        type_of(right), axis);
  }
  return widened(is_complex(first.dtype()) ? conj(first) : first, [&](const Tensor& wide) {
    return squeeze(sum_over(wide * cast(second, wide.dtype()), {-1}), -1);
  });
}

Tensor outer(const Tensor& left, const Tensor& right) {
  if (rank_of(left) != 1 || rank_of(right) != 1) {
    fail<ArgumentError>("outer: expected vectors, got {} and {}", type_of(left), type_of(right));
  }
  const Tensors factors = factors_of(left, right, "outer");
  return expand_dims(factors[0], 1) * factors[1];
}

Tensor ops::pack_panels(const Tensor& matrix, int width, int group) {
  const auto definition = [&](const Tensors& operands) -> Tensors {
    const int axis = rank_of(matrix) - 2;
    const Expr& columns = shape_of(matrix).back();
    const Expr rows = floor_divide(shape_of(matrix)[axis], group);
    const Shape shape =
        joined(batch_shape(matrix), {ceil_divide(columns, width), rows, width * group});
    const Indices at = identity_indices(shape);
    const Expr row = at[axis + 1] * group + modulo(at[axis + 2], group);
    const Expr column = at[axis] * width + floor_divide(at[axis + 2], group);
    return {reindex_or(operands[0], shape, joined(part(at, 0, axis), {row, column}),
                       {columns - 1 - column}, scalar_like(matrix, 0))};
  };
  return composite(std::string(pack_panels_name), PanelShape{width, group}, {matrix},
                   definition)[0];
}

Tensor ops::unpack_panels(const Node& packing, const Tensor& panels) {
  const auto [width, group] = attributes_of<PanelShape>(packing);
  const Shape& shape = shape_of(packing.inputs[0]);
  const Indices at = identity_indices(shape);
  const Expr& row = at.rbegin()[1];
  const Indices place{floor_divide(at.back(), width), floor_divide(row, group),
                      modulo(at.back(), width) * group + modulo(row, group)};
  return reindex(panels, shape, joined(part(at, 0, count(at) - 2), place));
}

}  // namespace plait
