#include "ops/core/core.h"
#include "ops/image/image.h"

// Paddle's `interpolate`, in the terms of resample_axes.

namespace plait::ops {
namespace {

ResizedAxis stepped_axis(const Tensor& x, int axis, const Expr& size, const SteppedResize& resize) {
  const Expr& length = shape_of(x)[axis];
  if (!assume_at_least(size, 1) || !assume_at_least(length, 1)) {
    fail<ArgumentError>("interpolate: cannot resize axis {} of {} to {}", axis, type_of(x), size);
  }
  ResizedAxis target{axis, size, {size, length}};
  const int64_t ends = resize.aligns_corners ? 1 : 0;
  Tensor step = size_as_float(length - ends, DType::Float32) /
                size_as_float(maximum(size - ends, 1), DType::Float32);
  if (!resize.scales.empty() && !resize.aligns_corners) {
    target.scale = scale_as_fraction(resize.scales[axis - 2]);
    step = to_tensor(1 / resize.scales[axis - 2], DType::Float32);
  }
  target.step = where(size_value(size) > 1, step, 0);
  return target;
}

}  // namespace

Tensor resize_by_steps(const Tensor& x, const Shape& sizes, const SteppedResize& resize) {
  using enum Resampling::Alignment;
  using enum Resampling::Rounding;
  std::vector<ResizedAxis> axes = map_each(sequence(2, rank_of(x)), [&](int axis) {
    return stepped_axis(x, axis, sizes[axis - 2], resize);
  });
  // Scales that change no size copy the input.
  const auto may_keep_size = [](double scale) { return scale >= 1 && scale < 2; };
  if (!resize.scales.empty() && std::ranges::all_of(resize.scales, may_keep_size)) {
    Expr growth = 0;
    for (const ResizedAxis& target : axes) growth = growth + target.size - shape_of(x)[target.axis];
    for (ResizedAxis& target : axes) target.growth = growth;
  }
  if (resize.aligns_corners) return resample_axes(x, axes, {{resize.kind}, AlignCorners, HalfUp});
  return resample_axes(x, axes, {{resize.kind}, resize.is_centered ? HalfPixel : Asymmetric, Down});
}

}  // namespace plait::ops
