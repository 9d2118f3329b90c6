#include "base/text.h"
#include "frontends/onnx/operators/translations.h"

namespace plait::onnx {

int count_spatial_axes(const Tensor& x) {
  if (rank_of(x) > 2) return rank_of(x) - 2;
  fail<ArgumentError>("expected [batch, channels] and at least one more axis, got {}", type_of(x));
}

Sizes read_axis_list(Call& call, std::string_view name, int length, int64_t otherwise) {
  Sizes values = call.find<Sizes>(name).value_or(Sizes());
  if (values.empty()) values.assign(length, otherwise);
  if (count(values) == length) return values;
  fail<ArgumentError>("{} must have {} numbers, but is [{}]", name, length, join(values));
}

ops::Window read_window(Call& call, const Sizes& taps) {
  const int dimensions = count(taps);
  const Sizes strides = read_axis_list(call, "strides", dimensions, 1);
  const Sizes dilations = read_axis_list(call, "dilations", dimensions, 1);
  const Sizes pads = read_axis_list(call, "pads", 2 * dimensions, 0);
  return ops::make_window(taps, strides, dilations,
                          {part(pads, 0, dimensions), part(pads, dimensions, 2 * dimensions)},
                          "window");
}

std::optional<ops::Fit> read_auto_pad(Call& call, ops::Window& window) {
  const std::string rule =
      call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""});
  if (rule == "NOTSET" || rule.empty()) return std::nullopt;
  for (ops::Slide& slide : window) slide.before = slide.after = 0;
  if (rule == "VALID") return ops::Fit::Floor;
  return rule == "SAME_UPPER" ? ops::Fit::SameUpper : ops::Fit::SameLower;
}

Sizes read_filter_shape(Call& call, const Tensor& x, const Tensor& weight) {
  if (rank_of(weight) != count_spatial_axes(x) + 2) {
    fail<ArgumentError>("the weight {} has another rank than {}", type_of(weight), type_of(x));
  }
  const Shape sizes = ops::spatial_shape(weight);
  Sizes taps = call.find<Sizes>("kernel_shape").value_or(Sizes());
  if (taps.empty()) return map_each(sizes, specialize);
  if (std::ranges::equal(to_shape(taps), sizes, assume_equal)) return taps;
  fail<ArgumentError>("kernel_shape [{}] is not that of the weight {}", join(taps),
                      type_of(weight));
}

Sizes read_kernel_shape(Call& call, const Tensor& x) {
  auto taps = call.required<Sizes>("kernel_shape");
  if (count(taps) == count_spatial_axes(x)) return taps;
  fail<ArgumentError>("kernel_shape [{}] does not have a size for each spatial axis of {}",
                      join(taps), type_of(x));
}

}  // namespace plait::onnx
