#include "onnx/input_checks.h"

#include <limits>

#include "base/text.h"
#include "graph/known_values.h"
#include "graph/staging.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/views.h"

namespace plait::onnx {

Tensor input_of_rank(const Call& call, int position, int rank) {
  const Tensor& x = call.input(position);
  if (rank_of(x) == rank) return x;
  fail<ArgumentError>("input {} must have rank {}, but is {}", position, rank, type_of(x));
}

Tensor input_of_shape(const Call& call, int position, const Shape& shape) {
  const Tensor& x = call.input(position);
  if (std::ranges::equal(shape_of(x), shape, assume_equal)) {
    return reindex(x, shape, identity_indices(shape));
  }
  fail<ArgumentError>("input {} must have the shape [{}], but is {}", position, join(shape),
                      type_of(x));
}

Tensor computed_floats(const Tensor& x) {
  if (!is_float(x.dtype())) fail<ArgumentError>("expected floats, got {}", type_of(x));
  return ops::cast(x, arithmetic_type(x.dtype()));
}

int64_t counting_attribute(Call& call, std::string_view name) {
  const auto value = call.required<int64_t>(name);
  if (value >= 1 && value <= std::numeric_limits<int32_t>::max()) return value;
  fail<FormatError>("the attribute {} cannot be {}", quote(name), value);
}

Expr changing_size(const Call& call, int position) {
  const Tensor size = reshape(ops::as_int64(call.input(position), "size"), {});
  const std::optional<std::vector<Expr>> known = known_values(size);
  Expr value = known ? known->front() : size_from_data(size);
  if (assume_at_least(value, 0)) return value;
  fail<ArgumentError>("input {} is a size, and cannot be {}", position, value);
}

Tensor without_wrapping(const Tensor& places, const Expr& size) {
  const Tensor whole = ops::as_int64(places, "index");
  return where(whole < 0, ops::size_value(size), whole);
}

Tensor checked_below(const Tensor& values, const Expr& limit) {
  return take(ops::positions({limit}, 0), without_wrapping(values, limit), 0);
}

}  // namespace plait::onnx
