#include "base/text.h"
#include "onnx/operators.h"
#include "ops/creation.h"
#include "ops/views.h"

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
  const std::optional<Shape> amounts = call.list(call.opset() < 2 ? "paddings" : "pads", 1);
  if (!amounts) throw FormatError("the pads are missing");
  const std::vector<int> axes =
      normalize_axes(call.axes(3).value_or(listed_axes({}, rank_of(x))), rank_of(x), "pad");
  if (amounts->size() != 2 * axes.size()) {
    throw ArgumentError("pads must have two counts for each axis");
  }
  Shape before(rank_of(x));
  Shape after(rank_of(x));
  for (int n = 0; n < count(axes); ++n) {
    before[axes[n]] = (*amounts)[n];
    after[axes[n]] = (*amounts)[n + count(axes)];
  }
  const Tensor fill = call.optional_input(2).value_or(scalar_like(x, call.real("value", 0)));
  return mode == "constant" ? pad(x, before, after, fill)
                            : pad_with_own_elements(x, before, after, mode);
}

Results translate_center_crop_pad(Call& call) {
  const Tensor& x = call.input(0);
  const Shape sizes = checked_shape(call.sizes(1), "center_crop_pad");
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

/// How the channels of the deep form hold the square blocks of the wide one.
struct DepthBlocks {
  explicit DepthBlocks(Call& call)
      : side(call.required<int64_t>("blocksize")),
        is_channel_first(call.choice("mode", {"DCR", "CRD"}) == "CRD") {
    if (rank_of(call.input(0)) != 4) {
      fail<ArgumentError>("expected [batch, channels, height, width], got {}",
                          type_of(call.input(0)));
    }
    if (side < 1) fail<ArgumentError>("blocksize must be positive, not {}", side);
  }

  static Expr quotient(const Tensor& x, int axis, const Expr& divisor) {
    const Expr& size = shape_of(x)[axis];
    if (assume_equal(modulo(size, divisor), 0)) return floor_divide(size, divisor);
    fail<ArgumentError>("{} does not divide axis {} of {}", divisor, axis, type_of(x));
  }

  /// A channel of the wide form, and a row and column of its block, in the deep form's order.
  Indices in_order(const Expr& channel, const Expr& row, const Expr& column) const {
    return is_channel_first ? Indices{channel, row, column} : Indices{row, column, channel};
  }

  int64_t side;
  bool is_channel_first;
};

Results translate_depth_to_space(Call& call) {
  const Tensor& x = call.input(0);
  const DepthBlocks blocks(call);
  const Expr side = blocks.side;
  const Shape& deep = shape_of(x);
  const Shape shape{deep[0], DepthBlocks::quotient(x, 1, side * side), deep[2] * side,
                    deep[3] * side};
  const Indices at = identity_indices(shape);
  const Expr channel =
      flatten_index(blocks.in_order(at[1], modulo(at[2], side), modulo(at[3], side)),
                    blocks.in_order(shape[1], side, side));
  return reindex(x, shape, {at[0], channel, floor_divide(at[2], side), floor_divide(at[3], side)});
}

Results translate_space_to_depth(Call& call) {
  const Tensor& x = call.input(0);
  const DepthBlocks blocks(call);
  const Expr side = blocks.side;
  const Shape& wide = shape_of(x);
  const Shape shape{wide[0], wide[1] * side * side, DepthBlocks::quotient(x, 2, side),
                    DepthBlocks::quotient(x, 3, side)};
  const Indices at = identity_indices(shape);
  Indices parts = unflatten_index(at[1], blocks.in_order(wide[1], side, side));
  if (!blocks.is_channel_first) std::ranges::rotate(parts, parts.begin() + 2);
  return reindex(x, shape, {at[0], parts[0], at[2] * side + parts[1], at[3] * side + parts[2]});
}

}  // namespace

OperatorTable padding_operators() {
  return {
      {"CenterCropPad", translate_center_crop_pad},
      {"DepthToSpace", translate_depth_to_space},
      {"Pad", translate_padding},
      {"SpaceToDepth", translate_space_to_depth},
  };
}

}  // namespace plait::onnx
