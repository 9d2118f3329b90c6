#include <cmath>
#include <map>

#include "ops/core/core.h"
#include "ops/image/image.h"
#include "plait/convolution.h"
#include "plait/image.h"

// PyTorch's `interpolate`, in the terms of resample_axes.

namespace plait {

using namespace ops;

namespace {

template <class Item>
std::vector<Item> for_spatial_axes(const std::vector<Item>& values, const Tensor& x) {
  const int dimensions = rank_of(x) - 2;
  if (count(values) == dimensions) return values;
  if (count(values) == 1) return std::vector<Item>(dimensions, values[0]);
  fail<ArgumentError>("interpolate: [{}] is not one number, nor one for each spatial axis of {}",
                      join(values), type_of(x));
}

ResizedAxis axis_by_factor(int axis, const Expr& length, double factor) {
  if (std::isnan(factor) || factor < 0x1p-20 || factor > 0x1p20) {
    fail<ArgumentError>("interpolate: a scale must be from 2^-20 to 2^20, not {}", factor);
  }
  double numerator = factor;
  int64_t from = 1;
  for (; numerator != std::floor(numerator) && from < int64_t{1} << 58; numerator *= 2) from *= 2;
  const auto to = static_cast<int64_t>(numerator);
  // PyTorch floors a float64 product. A formula gives the same only where that product is exact.
  if (to <= 1 << 20) return {axis, floor_divide(length * to, from), {to, from}};
  const double product = static_cast<double>(specialize(length)) * factor;
  return {axis, static_cast<int64_t>(std::min(product, 0x1p62)), {to, from}};
}

std::vector<ResizedAxis> interpolation_targets(const Tensor& x, const InterpolateOptions& options) {
  if (rank_of(x) < 3) {
    fail<ArgumentError>("interpolate: expected [batch, channels, spatial...], got {}", type_of(x));
  }
  if (options.size.empty() == options.scale_factor.empty()) {
    throw ArgumentError("interpolate: expected either a size or a scale_factor");
  }
  return map_each(sequence(2, rank_of(x)), [&](int axis) {
    const Expr& length = shape_of(x)[axis];
    ResizedAxis target;
    if (options.size.empty()) {
      target = axis_by_factor(axis, length, for_spatial_axes(options.scale_factor, x)[axis - 2]);
    } else {
      const Expr size = for_spatial_axes(to_formulas(options.size), x)[axis - 2];
      target = {axis, size, {size, length}};
    }
    if (!assume_at_least(length, 1) || !assume_at_least(target.size, 1)) {
      fail<ArgumentError>("interpolate: cannot resize axis {} of {} to {}", axis, type_of(x),
                          target.size);
    }
    return target;
  });
}

/// Element i comes from floor((i + offset) * step). PyTorch computes that in float32, and the
/// rounding decides which neighbour a tie takes.
Tensor nearest_by_float32_steps(const Tensor& x, const ResizedAxis& target, double offset) {
  const Expr& length = shape_of(x)[target.axis];
  const auto& [to, from, is_rounded] = target.scale;
  const std::optional<int64_t> copies = floor_divide(to, from).constant();
  if (copies && from * *copies == to) {
    return resample_axes(x, {target}, {.filter = {InterpolationFilter::Kind::Nearest}});
  }
  const Tensor step =
      cast(size_as_float(from, DType::Float64) / size_as_float(to, DType::Float64), DType::Float32);
  const Tensor place = positions({target.size}, 0);
  Tensor source = clamp_onto_axis(floor((cast(place, DType::Float32) + offset) * step), length);
  if (offset == 0) source = where(size_value(target.size - length) == 0, place, source);
  return take(x, source, target.axis);
}

Tensor interpolate_by_filter(const Tensor& x, std::vector<ResizedAxis> targets,
                             const InterpolateOptions& options) {
  using enum InterpolationFilter::Kind;
  using enum Resampling::Alignment;
  static const std::map<std::string_view, int> dimensions{
      {"linear", 1}, {"bilinear", 2}, {"trilinear", 3}, {"bicubic", 2}};
  const auto found = dimensions.find(options.mode);
  if (found == dimensions.end()) {
    fail<ArgumentError>("interpolate: there is no mode {}", quote(options.mode));
  }
  if (found->second != count(targets)) {
    fail<ArgumentError>("interpolate: the mode {} is for {} spatial axes, not for {}",
                        quote(options.mode), found->second, type_of(x));
  }
  const bool is_cubic = options.mode == "bicubic";
  for (ResizedAxis& target : targets) {
    const Expr& length = shape_of(x)[target.axis];
    // PyTorch copies an axis that keeps its size, whatever its scale, except in plain bicubic mode.
    const bool is_scaled = !options.scale_factor.empty() || target.size == length;
    if (is_scaled && (!is_cubic || options.antialias)) target.growth = target.size - length;
    // An antialiasing filter takes only its step from the corners, and stays at half pixels.
    if (options.align_corners && options.antialias) {
      target.scale = {maximum(target.size - 1, 1), (length - 1) * minimum(target.size - 1, 1)};
      target.growth = target.size - length;
    }
  }
  std::erase_if(targets, [](const ResizedAxis& target) { return target.growth == 0; });
  return resample_axes(
      x, std::move(targets),
      {.filter = {is_cubic ? Cubic : Linear, options.antialias ? -0.5 : -0.75},
       .alignment = options.align_corners && !options.antialias ? AlignCorners : HalfPixel,
       .antialias = options.antialias,
       .exclude_outside = options.antialias});
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const std::vector<ResizedAxis> targets = interpolation_targets(x, options);
  const std::string& mode = options.mode;
  if (mode != "nearest" && mode != "nearest-exact" && mode != "area") {
    return interpolate_by_filter(x, targets, options);
  }
  if (options.align_corners || options.antialias) {
    fail<ArgumentError>("interpolate: the mode {} takes neither align_corners nor antialias",
                        quote(mode));
  }
  if (mode == "area") {
    return AdaptiveAveragePooling{count(targets)}(
        x, map_each(targets, [](const ResizedAxis& target) { return specialize(target.size); }));
  }
  Tensor y = x;
  for (int n = count(targets) - 1; n >= 0; --n) {
    y = nearest_by_float32_steps(y, targets[n], mode == "nearest" ? 0 : 0.5);
  }
  return y;
}

}  // namespace plait
