#include "ops/reductions.h"

#include "base/text.h"
#include "graph/assumptions.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace plait::ops {
namespace {

void check_numbers(MapOp op, const Tensor& x, std::string_view name) {
  if (!accepts(op, x.dtype())) {
    fail<ArgumentError>("{}: not defined for {}", name, dtype_name(x.dtype()));
  }
}

Tensor reduce_by(MapOp op, const Tensor& x, const Sizes& axes, std::string_view name) {
  check_numbers(op, x, name);
  return widened(x, [&](const Tensor& wide) {
    return reduce(op, wide, normalize_axes(axes, rank_of(x), name));
  });
}

Tensor position_of_extreme(MapOp op, const Tensor& x, int64_t axis, std::string_view name) {
  const int along = normalize_axis(axis, rank_of(x), name);
  const Expr& size = shape_of(x)[along];
  if (!assume_at_least(size, 1)) {
    fail<ArgumentError>("{}: axis {} of {} is empty", name, along, type_of(x));
  }
  // With a NaN in the row the extreme is NaN, which equals nothing, so only the NaNs are found.
  const Tensor is_found = elementwise(MapOp::Or, {equal(x, reduce(op, x, {along})), is_nan(x)});
  return min(where(is_found, positions(shape_of(x), along), size_value(size)), {along});
}

}  // namespace

Tensor sum(const Tensor& x, const Sizes& axes) { return reduce_by(MapOp::Add, x, axes, "sum"); }
Tensor max(const Tensor& x, const Sizes& axes) { return reduce_by(MapOp::Maximum, x, axes, "max"); }
Tensor min(const Tensor& x, const Sizes& axes) { return reduce_by(MapOp::Minimum, x, axes, "min"); }

Tensor prod(const Tensor& x, const Sizes& axes) {
  return reduce_by(MapOp::Multiply, x, axes, "prod");
}

Tensor mean(const Tensor& x, const Sizes& axes) {
  const Shape sizes = map_each(normalize_axes(axes, rank_of(x), "mean"),
                               [&](int axis) { return shape_of(x)[axis]; });
  const Expr size = element_count(sizes);
  check_numbers(MapOp::Add, x, "mean");
  // The mean fits the element type even where the sum or the count does not.
  const DType whole = x.dtype() == DType::UInt64 ? DType::UInt64 : DType::Int64;
  const DType wide = is_float(x.dtype()) ? arithmetic_type(x.dtype()) : whole;
  const Tensor divisor = size.constant() ? constant(Scalar::from_integer(size.offset(), wide))
                                         : cast(size_value(size), wide);
  return cast(sum(cast(x, wide), axes) / divisor, x.dtype());
}

Tensor norm(const Tensor& x, const Sizes& axes) {
  const Tensor wide = cast(x, is_float(x.dtype()) ? arithmetic_type(x.dtype()) : DType::Float64);
  return cast(sqrt(sum(wide * wide, axes)), x.dtype());
}

Tensor argmax(const Tensor& x, int64_t axis) {
  return position_of_extreme(MapOp::Maximum, x, axis, "argmax");
}

Tensor argmin(const Tensor& x, int64_t axis) {
  return position_of_extreme(MapOp::Minimum, x, axis, "argmin");
}

Tensor cumulative_sum(const Tensor& x, int64_t axis) {
  check_numbers(MapOp::Add, x, "cumulative_sum");
  const int along = normalize_axis(axis, rank_of(x), "cumulative_sum");
  return widened(x, [&](const Tensor& wide) { return scan(MapOp::Add, wide, along); });
}

}  // namespace plait::ops
