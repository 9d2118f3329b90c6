#include "onnx/operators/operands.h"

#include "base/text.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/views.h"
#include "plait/sorting.h"

namespace plait::onnx {

using namespace ops;

namespace {

const Tensor& input_of_one_element(const Call& call, int position) {
  const Tensor& x = call.input(position);
  if (assume_equal(element_count(shape_of(x)), 1)) return x;
  fail<ArgumentError>("input {} must have one element, but is {}", position, type_of(x));
}

}  // namespace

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
  Expr size = call.tracer().sizes_of(input_of_one_element(call, position))[0];
  if (assume_at_least(size, lowest)) return size;
  fail<ArgumentError>("input {} must be at least {}, but is {}", position, lowest, size);
}

Tensor single_real_input(const Call& call, int position) {
  const Tensor& x = input_of_one_element(call, position);
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) {
    fail<ArgumentError>("input {} must be a real number, but is {}", position, type_of(x));
  }
  return cast(reshape(x, {}), DType::Float64);
}

Tensor position_among(const Tensor& x, const Tensor& keys) {
  if (x.dtype() != keys.dtype()) {
    fail<ArgumentError>("cannot look for {} among keys {}", type_of(x), type_of(keys));
  }
  if (shape_of(keys)[0] == 0) return full(shape_of(x), -1);
  const Tensor order = argsort(keys);
  const Tensor sorted = take(keys, order, 0);
  const Tensor place = maximum(searchsorted(sorted, x, "right") - 1, 0);
  return where(is_same_value(take(sorted, place, 0), x), take(order, place, 0), -1);
}

Tensor is_same_value(const Tensor& x, const Tensor& y) {
  return is_float(x.dtype()) ? (x == y) | (isnan(x) & isnan(y)) : x == y;
}

}  // namespace plait::onnx
