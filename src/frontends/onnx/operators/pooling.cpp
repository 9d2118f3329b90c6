#include "base/text.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/translations.h"
#include "ops/core/core.h"
#include "ops/nn/normalization.h"

namespace plait::onnx {
namespace {

using namespace ops;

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

Tensor average_pool(Call& call, const Tensor& x) {
  check_floats(x, "average_pool");
  return pool_averages(x, read_pool(call, x), call.flag("count_include_pad"));
}

OperatorTable pooling_operators() {
  return {
      {"AveragePool", [](Call& call) { return average_pool(call, call.input(0)); }},
      {"GlobalAveragePool", global_pool(mean_over)},
      {"GlobalLpPool", translate_global_lp_pool},
      {"GlobalMaxPool", global_pool(max_over)},
      {"LpPool", translate_lp_pool},
      {"MaxPool", translate_max_pool},
      {"MaxUnpool", translate_max_unpool},
  };
}

}  // namespace plait::onnx
