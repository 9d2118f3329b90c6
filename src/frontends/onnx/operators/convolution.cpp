#include "frontends/onnx/operators/convolution.h"

#include "base/text.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/window_attributes.h"
#include "ops/core/checks.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/views.h"
#include "ops/image/interpolation.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/normalization.h"

namespace plait::onnx {
namespace {

using namespace ops;

ConvOptions read_conv_options(Call& call, const Window& window) {
  const auto each = [&](int64_t Slide::* setting) {
    return map_each(window, [&](const Slide& slide) { return slide.*setting; });
  };
  return {.stride = each(&Slide::stride),
          .padding = {each(&Slide::before), each(&Slide::after)},
          .dilation = each(&Slide::dilation),
          .groups = call.integer("group", 1)};
}

Tensor add_channel_bias(const Tensor& y, const std::optional<Tensor>& bias) {
  if (!bias) return y;
  check_shape(*bias, {shape_of(y)[1]}, "convolution", "bias");
  return y + expand_dims(cast(*bias, y.dtype()), axis_range(1, rank_of(y) - 2));
}

Results translate_conv(Call& call) {
  return convolve(call, call.input(0), call.input(1), call.optional_input(2));
}

/// The spatial sizes that output_shape asks for. Some exporters list the batch and channels too.
std::optional<Shape> read_output_shape(Call& call, int dimensions) {
  Sizes sizes = call.find<Sizes>("output_shape").value_or(Sizes());
  if (sizes.empty()) return std::nullopt;
  if (count(sizes) == dimensions + 2) sizes = part(sizes, 2, count(sizes));
  if (count(sizes) != dimensions) {
    fail<ArgumentError>("output_shape must have {} numbers, but is [{}]", dimensions, join(sizes));
  }
  return to_shape(for_each_axis(sizes, dimensions, 1, "convolution", "output shape"));
}

/// Cuts `y` down to `sizes` from both ends. What it lacks is added at the end, as output_padding
/// would be, because no padding is negative.
Tensor trim_transposed(const Tensor& y, const Shape& sizes, bool is_odd_after) {
  Shape before(2);
  Shape after(2);
  for (int axis = 0; axis < count(sizes); ++axis) {
    const Expr total = shape_of(y)[axis + 2] - sizes[axis];
    before.push_back(-floor_divide(maximum(total, 0) + (is_odd_after ? 0 : 1), 2));
    after.push_back(-total - before.back());
  }
  return pad(y, before, after, scalar_like(y, 0));
}

Results translate_conv_transpose(Call& call) {
  call.check_one_element_type();
  const Tensor& x = call.input(0);
  const Tensor& weight = call.input(1);
  const std::optional<Tensor> bias = call.optional_input(2);
  Window window = read_window(call, read_filter_shape(call, x, weight));
  const Fit fit = read_auto_pad(call, window).value_or(Fit::Floor);
  const Convolution transposed{count(window), true};
  ConvOptions options = read_conv_options(call, window);
  options.output_padding = read_axis_list(call, "output_padding", count(window), 0);

  std::optional<Shape> sizes = read_output_shape(call, count(window));
  if (!sizes && fit == Fit::Floor) return transposed(x, weight, bias, options);
  if (!sizes) {
    sizes = map_each(sequence(0, count(window)),
                     [&](int axis) { return shape_of(x)[axis + 2] * window[axis].stride; });
  }
  options.padding = {};
  return widened(x, [&](const Tensor& wide) {
    const Tensor whole = transposed(wide, cast(weight, wide.dtype()), {}, options);
    return add_channel_bias(trim_transposed(whole, *sizes, fit == Fit::SameUpper), bias);
  });
}

Results translate_col2im(Call& call) {
  const Tensor& columns = call.input(0);
  const Shape image = checked_shape(call.shape(1), "col2im");
  const Sizes block = call.integers(2);
  if (rank_of(columns) != 3 || image.empty() || image.size() != block.size()) {
    fail<ArgumentError>("{} holds no blocks of [{}] for an image of [{}]", type_of(columns),
                        join(block), join(image));
  }
  check_reducible(MapOp::Add, columns, "col2im");
  const Window window = read_window(call, block);
  const Expr taps = element_count(taps_of(window));
  const Shape planes{shape_of(columns)[0], floor_divide(shape_of(columns)[1], taps)};
  const Tensor blank = zeros_of({arithmetic_type(columns.dtype()), joined(planes, image)});
  const Shape counts = count_windows(blank, window, false, "col2im");
  check_shape(columns, {planes[0], planes[1] * taps, element_count(counts)}, "col2im", "input");

  const Shape shape = joined(joined(planes, taps_of(window)), counts);
  const Indices at = identity_indices(shape);
  const int first_place = 2 + count(window);
  Indices position =
      padded_position(window, part(at, first_place, count(at)), part(at, 2, first_place));
  std::vector<Expr> conditions;
  for (int axis = 0; axis < count(window); ++axis) {
    position[axis] = position[axis] - window[axis].before;
    conditions.insert(conditions.end(), {position[axis], image[axis] - 1 - position[axis]});
  }
  return cast(scatter_into(blank, reshape(cast(columns, blank.dtype()), shape),
                           {MapOp::Add, joined(part(at, 0, 2), position), {}, conditions}),
              columns.dtype());
}

/// For each spatial axis, where each tap of each window lies, as [planes, taps * windows].
/// `offsets` is [planes, taps, axes, windows].
Tensors deformed_taps(const Tensor& offsets, const Window& window, const Shape& counts) {
  const Shape grid{shape_of(offsets)[1], shape_of(offsets)[3]};
  const Indices at = identity_indices(grid);
  const Indices regular = padded_position(window, unflatten_index(at[1], counts),
                                          unflatten_index(at[0], taps_of(window)));
  return map_each(sequence(0, count(window)), [&](int axis) {
    const Tensor start = cast(iota(grid, regular[axis] - window[axis].before), offsets.dtype());
    return flatten(squeeze(narrow(offsets, 2, axis, 1), 2) + start, 1);
  });
}

Results translate_deform_conv(Call& call) {
  call.check_one_element_type();
  check_floats(call.input(0), "deform_conv");
  const DType wide = arithmetic_type(call.input(0).dtype());
  const Tensor x = cast(call.input(0), wide);
  const Tensor weight = cast(call.input(1), wide);
  const Window window = read_window(call, read_filter_shape(call, x, weight));
  const Shape counts = count_windows(x, window, false, "deform_conv");
  const Expr& batch = shape_of(x)[0];
  const Expr& channels = shape_of(x)[1];
  const Expr& outputs = shape_of(weight)[0];
  const int64_t groups = call.integer("group", 1);
  const int64_t offset_groups = call.integer("offset_group", 1);
  if (groups < 1 || offset_groups < 1 || !assume_equal(shape_of(weight)[1] * groups, channels) ||
      !assume_equal(modulo(outputs, groups), 0) ||
      !assume_equal(modulo(channels, offset_groups), 0)) {
    fail<ArgumentError>("{} groups and {} offset groups do not fit {} and the weight {}", groups,
                        offset_groups, type_of(x), type_of(weight));
  }

  const Expr planes = batch * offset_groups;
  const Expr taps = element_count(taps_of(window));
  const Expr places = element_count(counts);
  const auto per_tap = [&](int position, int numbers, std::string_view what) {
    const Tensor& given = call.input(position);
    check_shape(given, joined({batch, taps * offset_groups * numbers}, counts), "deform_conv",
                what);
    return reshape(cast(given, wide), {planes, taps, numbers, places});
  };
  Tensor patches = sample_at_points(
      reshape(x, joined({planes, floor_divide(channels, offset_groups)}, spatial_shape(x))),
      deformed_taps(per_tap(2, count(window), "offset"), window, counts), {});
  if (call.has_input(4)) patches *= reshape(per_tap(4, 1, "mask"), {planes, 1, taps * places});

  const Expr terms = shape_of(weight)[1] * taps;
  const Tensor product = matmul(reshape(weight, {groups, floor_divide(outputs, groups), terms}),
                                reshape(patches, {batch, groups, terms, places}));
  const Tensor y = reshape(product, joined({batch, outputs}, counts));
  return cast(add_channel_bias(y, call.optional_input(3)), call.input(0).dtype());
}

}  // namespace

Tensor convolve(Call& call, const Tensor& x, const Tensor& weight,
                const std::optional<Tensor>& bias) {
  Window window = read_window(call, read_filter_shape(call, x, weight));
  const Fit fit = read_auto_pad(call, window).value_or(Fit::Floor);
  Tensor source = x;
  if (fit != Fit::Floor) {
    const Pool same_size(x, window, fit, "convolution");
    if (is_static(same_size.before)) {
      // This much gives ceil(size / stride) windows at every size.
      for (int axis = 0; axis < count(window); ++axis) {
        window[axis].before = same_size.before[axis].offset();
        window[axis].after = window[axis].span() - 1 - window[axis].before;
      }
    } else {
      source = same_size.padded(x, scalar_like(x, 0));
    }
  }
  return Convolution{count(window)}(source, weight, bias, read_conv_options(call, window));
}

OperatorTable convolution_operators() {
  return {
      {"Col2Im", translate_col2im},
      {"Conv", translate_conv},
      {"ConvTranspose", translate_conv_transpose},
      {"DeformConv", translate_deform_conv},
  };
}

}  // namespace plait::onnx
