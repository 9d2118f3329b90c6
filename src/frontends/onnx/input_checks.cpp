#include "frontends/onnx/input_checks.h"

#include <limits>

#include "graph/known_values.h"
#include "ops/core/core.h"
#include "trace/staging.h"

namespace plait::onnx {

using namespace ops;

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

const Tensor& float_input(const Call& call) {
  if (!is_float(call.input(0).dtype())) throw ArgumentError("the input must be a float tensor");
  return call.input(0);
}

Tensor through_floats(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  if (is_float(x.dtype())) return widened(x, function);
  if (!is_integer(x.dtype())) fail<ArgumentError>("expected real numbers, got {}", type_of(x));
  return cast(function(cast(x, DType::Float64)), x.dtype());
}

Expr single_size_input(const Call& call, int position, int64_t lowest) {
  Expr size = call.tracer().sizes_of(call.input_of_one_element(position))[0];
  if (assume_at_least(size, lowest)) return size;
  fail<ArgumentError>("input {} must be at least {}, but is {}", position, lowest, size);
}

Shape checked_lengths(Shape lengths) {
  if (contains(lengths, -1)) throw ArgumentError("split: a piece cannot have the size -1");
  return lengths;
}

Tensor single_real_input(const Call& call, int position) {
  const Tensor& x = call.input_of_one_element(position);
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) {
    fail<ArgumentError>("input {} must be a real number, but is {}", position, type_of(x));
  }
  return cast(reshape(x, {}), DType::Float64);
}

Tensor computed_floats(const Tensor& x) {
  if (!is_float(x.dtype())) fail<ArgumentError>("expected floats, got {}", type_of(x));
  return widen(x);
}

int64_t counting_attribute(Call& call, std::string_view name) {
  const auto value = call.required<int64_t>(name);
  if (value >= 1 && value <= std::numeric_limits<int32_t>::max()) return value;
  fail<FormatError>("the attribute {} cannot be {}", quote(name), value);
}

Expr changing_size(const Call& call, int position) {
  const Tensor size = reshape(as_int64(call.input_of_one_element(position), "size"), {});
  const std::optional<std::vector<Expr>> known = known_values(size);
  Expr value = known ? known->front() : size_from_data(size);
  if (assume_at_least(value, 0)) return value;
  fail<ArgumentError>("input {} is a size, and cannot be {}", position, value);
}

}  // namespace plait::onnx
