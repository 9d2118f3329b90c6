#include "ops/core/core.h"
#include "ops/image/image.h"
#include "ops/nn/windows.h"

namespace plait::ops {
namespace {

/// The elements that the whole numbers `places` stand for, or -1 where that is a zero.
Tensor resolve_exterior(const Tensor& places, const Expr& size, Exterior exterior) {
  const auto real_size = [&](const Expr& value) { return size_as_float(value, places.dtype()); };
  if (exterior == Exterior::Border) return clamp_onto_axis(places, size);
  if (exterior == Exterior::Zeros) {
    return where((places < 0) | (places >= real_size(size)), -1, clamp_onto_axis(places, size));
  }
  const bool repeats_ends = exterior == Exterior::MirrorAtEdge;
  const Tensor period = real_size(maximum(repeats_ends ? size * 2 : size * 2 - 2, 1));
  const Tensor phase = places - floor(places / period) * period;
  return clamp_onto_axis(minimum(phase, period - phase - (repeats_ends ? 1 : 0)), size);
}

/// The elements that each point is made of, as [batch, taps, points]. All channels share them.
struct PointTaps {
  /// Row-major positions in a channel, or -1 for a zero.
  Tensor offsets = size_value(0);
  std::optional<Tensor> weights;
};

PointTaps find_point_taps(const Shape& plane, const Tensors& coordinates,
                          const PointSampling& sampling) {
  const auto& [filter, exterior] = sampling;
  const bool is_nearest = filter.kind == InterpolationFilter::Kind::Nearest;
  const Shape block(plane.size(), is_nearest ? 1 : 2 * filter.radius());
  const Shape column{element_count(block), 1};
  const Indices steps = unflatten_index(Expr::index(0, column[0]), block);
  PointTaps taps;
  for (int axis = 0; axis < count(plane); ++axis) {
    Tensor coordinate = expand_dims(coordinates[axis], 1);
    const DType dtype = coordinate.dtype();
    if (exterior == Exterior::Border) {
      // Further out nothing changes, and an infinite coordinate would have no weights.
      coordinate = clip(coordinate, -1, size_as_float(plane[axis], dtype));
    }
    Tensor places = is_nearest ? round(coordinate) : floor(coordinate);
    if (!is_nearest) {
      const Tensor step = cast(iota(column, steps[axis] + 1 - filter.radius()), dtype);
      const Tensor fraction = coordinate - places;
      // The tent has kinks at whole coordinates, where the slope must be that towards the next tap.
      const Tensor weight = filter.kind == InterpolationFilter::Kind::Linear
                                ? where(step == 0, 1 - fraction, fraction)
                                : filter.weight(step - fraction);
      taps.weights = taps.weights ? *taps.weights * weight : weight;
      places += step;
    }
    const Tensor place = resolve_exterior(places, plane[axis], exterior);
    taps.offsets =
        where((taps.offsets < 0) | (place < 0), -1, taps.offsets * size_value(plane[axis]) + place);
  }
  return taps;
}

}  // namespace

Tensor InterpolationFilter::weight(const Tensor& distance) const {
  const Tensor d = abs(distance);
  if (kind == Kind::Linear) return maximum(1 - d, 0);
  const double a = cubic_coefficient;
  const Tensor inner = (d * (a + 2) - (a + 3)) * d * d + 1;
  const Tensor outer = (d - 1) * square(d - 2) * a;
  return where(d >= 2, 0, where(d > 1, outer, inner));
}

Tensor sample_at_points(const Tensor& x, const Tensors& coordinates,
                        const PointSampling& sampling) {
  const auto [offsets, weights] = find_point_taps(spatial_shape(x), coordinates, sampling);
  const Shape& table = shape_of(offsets);
  const Shape shape{shape_of(x)[0], shape_of(x)[1], table[1], table[2]};
  const Indices at = identity_indices(shape);
  const auto for_each_channel = [&](const Tensor& values) {
    return reindex(values, shape, {at[0], at[2], at[3]});
  };
  const Tensor places = for_each_channel(offsets);
  Tensor terms = gather(flatten(x, 2), {at[0], at[1], 0}, {2}, {places});
  if (weights) terms *= for_each_channel(cast(*weights, real_type(x.dtype())));
  // A weight of zero would not do, since the element that was read may be infinite.
  if (sampling.exterior == Exterior::Zeros) {
    terms = where(places < 0, scalar_like(x, 0), terms);
  }
  return squeeze(weights ? sum_over(terms, {2}) : terms, 2);
}

DType interpolation_type(DType dtype) {
  if (is_float(dtype) || is_complex(dtype)) return arithmetic_type(dtype);
  if (is_integer(dtype)) return bit_width(dtype) > 16 ? DType::Float64 : DType::Float32;
  fail<UnsupportedError>("only the nearest mode is supported for {}", dtype_name(dtype));
}

Tensor last_axis_entry(const Tensor& x, int place) {
  return squeeze(narrow(x, rank_of(x) - 1, place, 1), -1);
}

Tensor size_as_float(const Expr& size, DType dtype) { return cast(size_value(size), dtype); }

Tensor clamp_onto_axis(const Tensor& places, const Expr& size) {
  return clip(cast(places, DType::Int64), 0, size_value(size - 1));
}

}  // namespace plait::ops
