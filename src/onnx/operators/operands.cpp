#include "onnx/operators/operands.h"

#include "base/text.h"
#include "onnx/host_calls.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/views.h"
#include "plait/sorting.h"
#include "runtime/strings.h"

namespace plait::onnx {

using namespace ops;

namespace {

const Tensor& input_of_one_element(const Call& call, int position) {
  const Tensor& x = call.input(position);
  if (assume_equal(element_count(shape_of(x)), 1)) return x;
  fail<ArgumentError>("input {} must have one element, but is {}", position, type_of(x));
}

/// The inputs are the strings, the keys, and the positions that sort the keys.
void search_string_keys(std::span<const Array> inputs, std::span<const Array> outputs,
                        const plait::Attributes& /*settings*/) {
  const std::span order(reinterpret_cast<const int64_t*>(inputs[2].data()), inputs[2].size());
  const auto key = [&](int64_t position) -> const std::string& {
    return string_at(inputs[1], position);
  };
  auto* found = reinterpret_cast<int64_t*>(outputs[0].data());
  for (int64_t n = 0, size = inputs[0].size(); n < size; ++n) {
    const auto equals = std::ranges::equal_range(order, string_at(inputs[0], n), {}, key);
    found[n] = equals.empty() ? -1 : equals.back();
  }
}

/// A plan would sort strings on each call, so they are sorted now.
Tensor position_among_strings(const Tensor& x, const Tensor& keys) {
  const Array& strings = array_of(keys);
  Sizes order(strings.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int64_t n) -> const std::string& { return string_at(strings, n); });
  return call_host("search_string_keys", search_string_keys, {x, keys, constant_list(order)},
                   {{DType::Int64, shape_of(x)}})[0];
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
  if (keys.dtype() == DType::String) return position_among_strings(x, keys);
  const Tensor order = argsort(keys);
  const Tensor sorted = take(keys, order, 0);
  const Tensor place = maximum(searchsorted(sorted, x, "right") - 1, 0);
  return where(is_same_value(take(sorted, place, 0), x), take(order, place, 0), -1);
}

Tensor is_same_value(const Tensor& x, const Tensor& y) {
  return is_float(x.dtype()) ? (x == y) | (isnan(x) & isnan(y)) : x == y;
}

}  // namespace plait::onnx
