#include "ops/core/core.h"
#include "ops/image/image.h"

namespace plait::ops {
namespace {

/// A filter of at most this many taps is written out, so that it fuses with what reads it.
constexpr int64_t unrolled_filter_limit = 4;
/// ONNX Runtime takes a coordinate this near to halfway for a tie.
constexpr double tie_tolerance = 1e-6F;

/// The work along one axis, whose source has `length` elements.
class AxisResampler {
 public:
  AxisResampler(const Resampling& resampling, ResizedAxis target, Expr length)
      : settings_(resampling), target_(std::move(target)), length_(std::move(length)) {}

  Tensor pick_nearest(const Tensor& x) const {
    if (const std::optional<int64_t> copies = whole_copies()) {
      Shape shape = shape_of(x);
      shape[target_.axis] = target_.size;
      Indices at = identity_indices(shape);
      at[target_.axis] = floor_divide(at[target_.axis], *copies);
      return reindex(x, shape, at);
    }
    return take(x, clamp_onto_axis(rounded(coordinates()), length_), target_.axis);
  }

  Tensor interpolate(const Tensor& x) const {
    const auto [places, exact_weights] = filter_taps();
    const int axis = target_.axis;
    const Tensor weights = cast(exact_weights, real_type(x.dtype()));
    const std::optional<int64_t> taps = shape_of(places)[0].constant();
    if (!taps || *taps > unrolled_filter_limit) {
      return squeeze(sum_over(take(x, places, axis) * along_axis_of(x, weights), {axis}), axis);
    }
    const auto term = [&](int64_t tap) {
      const auto row = [&](const Tensor& table) { return squeeze(narrow(table, 0, tap, 1), 0); };
      return take(x, row(places), axis) * along_axis_of(x, row(weights));
    };
    Tensor total = term(0);
    for (int64_t tap = 1; tap < *taps; ++tap) total += term(tap);
    return total;
  }

  Tensor extrapolate(const Tensor& y) const {
    if (target_.region.empty()) return y;
    const Tensor source = coordinates();
    const Tensor is_outside = (source < 0) | (source > exactly(length_ - 1));
    return where(along_axis_of(y, is_outside), scalar_like(y, settings_.extrapolation), y);
  }

 private:
  static Tensor exactly(const Expr& size) { return size_as_float(size, DType::Float64); }

  bool is_nearest() const { return settings_.filter.kind == InterpolationFilter::Kind::Nearest; }

  /// A float32 scale may stand for a number near it. Rounding as ONNX Runtime does hides the
  /// difference, which would otherwise pick the neighbouring element.
  bool picks_in_float32() const { return target_.scale.is_rounded && is_nearest(); }

  static Tensor to_float32(const Tensor& x) {
    return cast(cast(x, DType::Float32), DType::Float64);
  }

  Tensor for_picking(const Tensor& x) const { return picks_in_float32() ? to_float32(x) : x; }

  /// `values`, which broadcast to `x` with their last axis at the one that is resized.
  Tensor along_axis_of(const Tensor& x, const Tensor& values) const {
    return reshape(values, joined(shape_of(values), Shape(rank_of(x) - 1 - target_.axis, 1)));
  }

  /// How often the result repeats each element, if that is all it does.
  std::optional<int64_t> whole_copies() const {
    using enum Resampling::Alignment;
    using enum Resampling::Rounding;
    const auto& [to, from, is_rounded] = target_.scale;
    const std::optional<int64_t> copies = floor_divide(to, from).constant();
    if (!copies || *copies < 1 || from * *copies != to) return std::nullopt;
    // Up to a ninth, no float32 reciprocal is less than the exact one.
    if (target_.step && *copies > 9) return std::nullopt;
    const bool is_centered = contains(std::array{HalfPixel, HalfPixelSymmetric, PytorchHalfPixel},
                                      settings_.alignment) &&
                             contains(std::array{HalfDown, HalfUp}, settings_.rounding);
    const bool is_floored =
        contains(std::array{Asymmetric, HalfPixelForNearest}, settings_.alignment) &&
        contains(std::array{Down, DownUnlessShrinking}, settings_.rounding);
    return is_centered || is_floored ? copies : std::nullopt;
  }

  /// A distance in the result, as one in the source. The only rounding is that of the division, so
  /// a coordinate that should be whole, or halfway, is exactly that.
  Tensor unscaled(const Tensor& distance) const {
    return for_picking(distance * exactly(target_.scale.from) / exactly(target_.scale.to));
  }

  /// Where each element of the result lies in the source, as float64.
  Tensor coordinates() const {
    const Tensor place = cast(positions({target_.size}, 0), DType::Float64);
    if (is_nonnegative(target_.growth - 1)) return aligned(place);
    return where(size_value(target_.growth) == 0, place, aligned(place));
  }

  Tensor symmetric(const Tensor& place) const {
    if (!picks_in_float32()) {
      return unscaled(place + 0.5 - exactly(target_.size) * 0.5) + exactly(length_ - 1) * 0.5;
    }
    const Tensor scale = exactly(target_.scale.to) / exactly(target_.scale.from);
    const Tensor filled = to_float32(exactly(target_.size) / to_float32(scale * exactly(length_)));
    const Tensor margin = to_float32(exactly(length_) * 0.5 * to_float32(1 - filled));
    return to_float32(
        margin + (place + 0.5) * exactly(target_.scale.from) / exactly(target_.scale.to) - 0.5);
  }

  Tensor aligned(const Tensor& place) const {
    using enum Resampling::Alignment;
    if (target_.step) {
      const double half = settings_.alignment == HalfPixel ? 0.5 : 0;
      return to_float32((place + half) * cast(*target_.step, DType::Float64)) - half;
    }
    const Tensor size = exactly(target_.size);
    const Tensor last = exactly(length_ - 1);
    const Tensor gaps = exactly(maximum(target_.size - 1, 1));
    switch (settings_.alignment) {
      case HalfPixel: return unscaled(place + 0.5) - 0.5;
      case HalfPixelSymmetric: return symmetric(place);
      case PytorchHalfPixel: return where(size > 1, unscaled(place + 0.5) - 0.5, 0);
      case AlignCorners: return for_picking(for_picking(place * last) / gaps);
      case Asymmetric: return unscaled(place);
      case HalfPixelForNearest: return unscaled(place + 0.5);
      case Crop: break;
    }
    const Tensor step = where(size > 1, place, 0.5);
    if (target_.region.empty()) return step * last / gaps;
    return (target_.region[0] * (gaps - step) + target_.region[1] * step) * last / gaps;
  }

  Tensor rounded(const Tensor& source) const {
    using enum Resampling::Rounding;
    const double half = picks_in_float32() ? 0.5 + tie_tolerance : 0.5;
    switch (settings_.rounding) {
      case HalfDown: return ceil(source - half);
      case HalfUp: return floor(source + half);
      case Down: return floor(source);
      case Up: return ceil(source);
      case DownUnlessShrinking: break;
    }
    return assume_at_least(target_.scale.to, target_.scale.from) ? floor(source) : ceil(source);
  }

  /// The positions that each element of the result reads, and their weights: both [taps, size].
  std::pair<Tensor, Tensor> filter_taps() const {
    const auto& [to, from, is_rounded] = target_.scale;
    const int radius = settings_.filter.radius();
    const Expr reach =
        settings_.antialias ? maximum(ceil_divide(from * radius, to), radius) : radius;
    const Tensor source = coordinates();
    const Tensor steps = iota({reach * 2, 1}, Expr::index(0, reach * 2) + 1 - reach);
    const Tensor places = floor(source) + cast(steps, DType::Float64);
    Tensor distances = places - source;
    if (settings_.antialias) distances *= minimum(exactly(to) / exactly(from), 1);
    Tensor weights = settings_.filter.weight(distances);
    if (settings_.exclude_outside) {
      weights = where((places < 0) | (places >= exactly(length_)), 0, weights);
    }
    if (settings_.antialias || settings_.exclude_outside) {
      const Tensor total = sum_over(weights, {0});
      weights /= where(total == 0, 1, total);
    }
    return {clamp_onto_axis(places, length_), weights};
  }

  Resampling settings_;
  ResizedAxis target_;
  Expr length_;
};

}  // namespace

Tensor resample_axes(const Tensor& x, std::vector<ResizedAxis> axes, const Resampling& resampling) {
  if (axes.empty()) return x;
  // The last axis is read an element at a time, and the others a vector at a time. It goes first
  // because most images are enlarged, and it then has the fewest rows.
  std::ranges::sort(axes, std::greater(), &ResizedAxis::axis);
  const std::vector<AxisResampler> passes = map_each(axes, [&](const ResizedAxis& target) {
    return AxisResampler(resampling, target, shape_of(x)[target.axis]);
  });
  const bool is_nearest = resampling.filter.kind == InterpolationFilter::Kind::Nearest;
  Tensor y = is_nearest ? x : cast(x, interpolation_type(x.dtype()));
  for (const AxisResampler& pass : passes) {
    y = is_nearest ? pass.pick_nearest(y) : pass.interpolate(y);
  }
  for (const AxisResampler& pass : passes) y = pass.extrapolate(y);
  return cast(is_integer(x.dtype()) && !is_nearest ? round(y) : y, x.dtype());
}

}  // namespace plait::ops
