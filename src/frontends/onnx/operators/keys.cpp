#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/translations.h"
#include "plait/sorting.h"
#include "runtime/builtins/strings.h"

namespace plait::onnx {

using namespace ops;

namespace {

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

}  // namespace plait::onnx
