#include "base/text.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/translations.h"
#include "ops/core/core.h"
#include "ops/nn/patches.h"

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
  return col2im(columns, image, read_window(call, block));
}

Results translate_deform_conv(Call& call) {
  call.check_one_element_type();
  const Tensor& weight = call.input(1);
  const Deformation deformation{call.input(2), call.optional_input(4),
                                call.integer("offset_group", 1)};
  return widened(call.input(0), [&](const Tensor& x) {
    const Window window = read_window(call, read_filter_shape(call, x, weight));
    return add_channel_bias(
        deformable_convolution(x, weight, window, call.integer("group", 1), deformation),
        call.optional_input(3));
  });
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
