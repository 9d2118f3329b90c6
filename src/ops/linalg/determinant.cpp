#include "base/text.h"
#include "graph/assumptions.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"

namespace plait::ops {
namespace {

/// One step of Gaussian elimination with partial pivoting. The state is the matrices, whose rows
/// above `step` no longer matter, and the signed product of the pivots so far.
Tensors eliminate_column(const Tensor& step, const Tensors& state) {
  const Tensor& matrix = state[0];
  const Tensor here = reshape(step, {1});
  const Tensor column = take(matrix, here, -1);
  const Tensor row = positions(shape_of(column), rank_of(column) - 2);
  const Tensor best = argmax_over(where(row < step, -1, abs(column)), -2);
  const Tensor pivot = take_along_axis(column, best, -2);
  const Tensor swapped = where(row == best, take(matrix, here, -2), matrix);
  const Tensor factor = where(pivot == 0, 0, take(swapped, here, -1) / pivot);
  return {swapped - factor * take_along_axis(matrix, best, -2),
          state[1] * cast(where(best == step, pivot, -pivot), DType::Float64)};
}

}  // namespace

Tensor determinant(const Tensor& x) {
  check_floats(x, "determinant");
  const Shape& shape = shape_of(x);
  if (count(shape) < 2 || !assume_equal(shape.back(), shape.rbegin()[1])) {
    fail<ArgumentError>("determinant: expected square matrices, got {}", type_of(x));
  }
  const Shape batch = part(shape, 0, count(shape) - 2);
  if (!assume_at_least(shape.back(), 1)) return ones(batch, x.dtype());
  // In float64, the product does not overflow on the way to a result that fits.
  const Tensors initial = {cast(x, arithmetic_type(x.dtype())),
                           ones(joined(batch, {1, 1}), DType::Float64)};
  return cast(reshape(repeat_rounds(shape.back(), initial, eliminate_column)[1], batch), x.dtype());
}

}  // namespace plait::ops
