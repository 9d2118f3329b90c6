#include "ops/nn/windows.h"

#include "frontends/onnx/operators/translations.h"
#include "ops/nn/pooling.h"

// Convolutions and pools, which share the attributes of a sliding window.

namespace plait::onnx {

using namespace ops;

namespace {

int count_spatial_axes(const Tensor& x) {
  if (rank_of(x) > 2) return rank_of(x) - 2;
  fail<ArgumentError>("expected [batch, channels] and at least one more axis, got {}", type_of(x));
}

/// Reads strides, dilations and pads.
Window read_window(Call& call, const Sizes& taps) {
  const int dimensions = count(taps);
  const Sizes strides = read_axis_list(call, "strides", dimensions, 1);
  const Sizes dilations = read_axis_list(call, "dilations", dimensions, 1);
  const Sizes pads = read_axis_list(call, "pads", 2 * dimensions, 0);
  return make_window(taps, strides, dilations,
                     {part(pads, 0, dimensions), part(pads, dimensions, 2 * dimensions)}, "window");
}

/// Reads auto_pad, which takes the place of the padding in `window`. Nothing if it is not set.
std::optional<Fit> read_auto_pad(Call& call, Window& window) {
  const std::string rule =
      call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""});
  if (rule == "NOTSET" || rule.empty()) return std::nullopt;
  for (Slide& slide : window) slide.before = slide.after = 0;
  if (rule == "VALID") return Fit::Floor;
  return rule == "SAME_UPPER" ? Fit::SameUpper : Fit::SameLower;
}

/// The spatial sizes of `weight`, with which kernel_shape must agree.
Sizes read_filter_shape(Call& call, const Tensor& x, const Tensor& weight) {
  if (rank_of(weight) != count_spatial_axes(x) + 2) {
    fail<ArgumentError>("the weight {} has another rank than {}", type_of(weight), type_of(x));
  }
  const Shape sizes = spatial_shape(weight);
  Sizes taps = call.find<Sizes>("kernel_shape").value_or(Sizes());
  if (taps.empty()) return map_each(sizes, specialize);
  if (std::ranges::equal(to_shape(taps), sizes, assume_equal)) return taps;
  fail<ArgumentError>("kernel_shape [{}] is not that of the weight {}", join(taps),
                      type_of(weight));
}

/// Reads kernel_shape, for an operator that has no weight.
Sizes read_kernel_shape(Call& call, const Tensor& x) {
  auto taps = call.required<Sizes>("kernel_shape");
  if (count(taps) == count_spatial_axes(x)) return taps;
  fail<ArgumentError>("kernel_shape [{}] does not have a size for each spatial axis of {}",
                      join(taps), type_of(x));
}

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

Pool read_pool(Call& call, const Tensor& x) {
  Window window = read_window(call, read_kernel_shape(call, x));
  // Under auto_pad, the specification's sizes are the same with and without ceil_mode.
  const Fit given = call.flag("ceil_mode") ? Fit::Ceil : Fit::Floor;
  const Fit fit = read_auto_pad(call, window).value_or(given);
  return {x, window, fit, "pool"};
}

Tensor to_column_major(const Tensor& places, const Shape& plane) {
  Tensor rest = places;
  Tensor result = size_value(0);
  for (int axis = count(plane) - 1; axis >= 0; --axis) {
    const Tensor size = size_value(plane[axis]);
    result = result * size + rest % size;
    rest = plait::floor_divide(rest, size);
  }
  return result;
}

Results translate_max_pool(Call& call) {
  const Tensor& x = call.input(0);
  const auto [maxima, places] = pool_maxima(x, read_pool(call, x), "max_pool");
  const bool is_column_major = call.flag("storage_order");
  if (!call.has_output(1)) return maxima;
  const Shape plane = spatial_shape(x);
  const Indices at = identity_indices(shape_of(places));
  const Tensor plane_start =
      iota(shape_of(places), (at[0] * shape_of(x)[1] + at[1]) * element_count(plane));
  const Tensor within = is_column_major ? to_column_major(places, plane) : places;
  return Tensors{maxima, where(places < 0, places, plane_start + within)};
}

double read_pool_order(Call& call) {
  const double order =
      call.opset() < 2 ? call.real("p", 2) : static_cast<double>(call.integer("p", 2));
  if (order > 0) return order;
  fail<ArgumentError>("p must be positive, not {}", order);
}

Results translate_lp_pool(Call& call) {
  const Tensor& x = call.input(0);
  check_floats(x, "lp_pool");
  const Pool pool = read_pool(call, x);
  return widened(x, [&](const Tensor& wide) {
    return vector_norm(pool.windows(wide, scalar_like(wide, 0)), pool.tap_axes(), false,
                       read_pool_order(call));
  });
}

Sizes globally_pooled_axes(const Tensor& x) {
  check_floats(x, "global pool");
  return axis_range(2, count_spatial_axes(x));
}

Translation global_pool(Tensor (*reduction)(const Tensor&, const Sizes&)) {
  return [reduction](Call& call) {
    return reduction(call.input(0), globally_pooled_axes(call.input(0)));
  };
}

Results translate_global_lp_pool(Call& call) {
  const Sizes axes = globally_pooled_axes(call.input(0));
  return widened(call.input(0), [&](const Tensor& wide) {
    return vector_norm(wide, axes, true, read_pool_order(call));
  });
}

Results translate_max_unpool(Call& call) {
  const Tensor& x = call.input(0);
  check_shape(call.input(1), shape_of(x), "max_unpool", "indices");
  Shape shape = shape_of(x);
  for (int axis = 2; const Slide& slide : read_window(call, read_kernel_shape(call, x))) {
    shape[axis] = (shape[axis] - 1) * slide.stride + slide.span() - slide.before - slide.after;
    ++axis;
  }
  shape = checked_shape(call.has_input(2) ? call.shape(2) : shape, "max_unpool");
  if (count(shape) != rank_of(x)) {
    fail<ArgumentError>("output_shape [{}] has another rank than {}", join(shape), type_of(x));
  }
  const Tensor blank = zeros_of({x.dtype(), {element_count(shape)}});
  const Tensor places = flatten(as_int64(call.input(1), "max_unpool"));
  return reshape(index_put(blank, {places}, flatten(x)), shape);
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

Sizes read_axis_list(Call& call, std::string_view name, int length, int64_t otherwise) {
  Sizes values = call.find<Sizes>(name).value_or(Sizes());
  if (values.empty()) values.assign(length, otherwise);
  if (count(values) == length) return values;
  fail<ArgumentError>("{} must have {} numbers, but is [{}]", name, length, join(values));
}

Tensor max_pool(Call& call, const Tensor& x) {
  const auto [maxima, places] = pool_maxima(x, read_pool(call, x), "max_pool");
  return maxima;
}

Tensor average_pool(Call& call, const Tensor& x) {
  check_floats(x, "average_pool");
  return pool_averages(x, read_pool(call, x), call.flag("count_include_pad"));
}

OperatorTable window_operators() {
  return {
      {"AveragePool", [](Call& call) { return average_pool(call, call.input(0)); }},
      {"Col2Im", translate_col2im},
      {"Conv", translate_conv},
      {"ConvTranspose", translate_conv_transpose},
      {"DeformConv", translate_deform_conv},
      {"GlobalAveragePool", global_pool(mean_over)},
      {"GlobalLpPool", translate_global_lp_pool},
      {"GlobalMaxPool", global_pool(max_over)},
      {"LpPool", translate_lp_pool},
      {"MaxPool", translate_max_pool},
      {"MaxUnpool", translate_max_unpool},
  };
}

}  // namespace plait::onnx
