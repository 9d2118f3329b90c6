#include "ops/creation.h"

#include "base/text.h"
#include "graph/assumptions.h"
#include "ops/views.h"

namespace plait::ops {

Tensor scalar_like(const Tensor& like, double value) {
  return constant(Scalar::from_real(value, like.dtype()));
}

Tensor size_value(const Expr& size) { return literal(DType::Int64, {}, {size}); }
Tensor size_list(const Shape& sizes) { return literal(DType::Int64, {count(sizes)}, sizes); }

Tensor full(const Shape& shape, const Tensor& value) {
  for (const Expr& size : shape) {
    if (assume_at_least(size, 0)) continue;
    fail<ArgumentError>("full: the shape [{}] has a negative size", join(shape));
  }
  return broadcast_to(reshape(value, {}), shape);
}

Tensor positions(const Shape& shape, int axis) {
  return iota(shape, Expr::index(axis, shape[axis]));
}

Tensor arange(const Expr& start, const Expr& stop, int64_t step) {
  if (step == 0) fail<ArgumentError>("arange: the step is 0");
  const Expr direction = step > 0 ? 1 : -1;
  const Expr size = ceil_divide(maximum((stop - start) * direction, 0), direction * step);
  return iota({size}, start + Expr::index(0, size) * step);
}

}  // namespace plait::ops
