#include "base/text.h"
#include "frontends/onnx/operators.h"
#include "ops/core/core.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// A mode other than "constant" repeats only what the negative counts leave.
Tensor pad_with_own_elements(const Tensor& x, Shape before, Shape after, const std::string& mode) {
  std::vector<std::pair<Size, Size>> widths;
  const auto take_growth = [](Expr& amount) {
    const Expr growth = maximum(amount, 0);
    amount = amount - growth;
    return Size(growth);
  };
  widths.reserve(before.size());
  for (int axis = 0; axis < rank_of(x); ++axis) {
    widths.emplace_back(take_growth(before[axis]), take_growth(after[axis]));
  }
  static const std::map<std::string, std::string> names{
      {"reflect", "reflect"}, {"edge", "replicate"}, {"wrap", "circular"}};
  return plait::pad(pad(x, before, after, scalar_like(x, 0)), widths, names.at(mode));
}

Results translate_padding(Call& call) {
  const Tensor& x = call.input(0);
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape amounts = call.required_list(call.opset() < 2 ? "paddings" : "pads", 1);
  const std::vector<int> axes =
      normalize_axes(call.axes(3).value_or(listed_axes({}, rank_of(x))), rank_of(x), "pad");
  if (amounts.size() != 2 * axes.size()) {
    throw ArgumentError("pads must have two counts for each axis");
  }
  Shape before(rank_of(x));
  Shape after(rank_of(x));
  for (int n = 0; n < count(axes); ++n) {
    before[axes[n]] = amounts[n];
    after[axes[n]] = amounts[n + count(axes)];
  }
  const Tensor fill = call.optional_input(2).value_or(scalar_like(x, call.real("value", 0)));
  return mode == "constant" ? pad(x, before, after, fill)
                            : pad_with_own_elements(x, before, after, mode);
}

Results translate_center_crop_pad(Call& call) {
  const Tensor& x = call.input(0);
  const Shape sizes = checked_shape(call.shape(1), "center_crop_pad");
  const std::vector<int> axes = normalize_axes(
      call.find<Sizes>("axes").value_or(listed_axes({}, rank_of(x))), rank_of(x), "pad");
  if (sizes.size() != axes.size()) throw ArgumentError("shape must have one size for each axis");
  Shape before(rank_of(x));
  Shape after(rank_of(x));
  for (int n = 0; const int axis : axes) {
    const Expr growth = sizes[n++] - shape_of(x)[axis];
    before[axis] = floor_divide(maximum(growth, 0), 2) - floor_divide(maximum(-growth, 0), 2);
    after[axis] = growth - before[axis];
  }
  return pad(x, before, after, scalar_like(x, 0));
}

}  // namespace

OperatorTable padding_operators() {
  return {
      {"CenterCropPad", translate_center_crop_pad},
      {"Pad", translate_padding},
  };
}

}  // namespace plait::onnx
