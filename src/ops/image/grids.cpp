#include "ops/core/core.h"
#include "ops/image/image.h"
#include "plait/image.h"

namespace plait {

using namespace ops;

namespace {

/// Reflects or clamps a coordinate onto an axis of `size` elements. At either end its slope is 0.
Tensor moved_inside(Tensor coordinate, const Expr& size, Exterior exterior) {
  const DType dtype = coordinate.dtype();
  if (exterior != Exterior::Border) {
    const bool is_at_edge = exterior == Exterior::MirrorAtEdge;
    const double margin = is_at_edge ? 0.5 : 0;
    const Tensor span = size_as_float(is_at_edge ? size : maximum(size - 1, 1), dtype);
    const Tensor phase = (coordinate + margin) % (span * 2);
    coordinate = where(phase < span, phase, span * 2 - phase) - margin;
  }
  const Tensor last = size_as_float(size - 1, dtype);
  return where(coordinate > 0, where(coordinate < last, coordinate, last), 0);
}

PointSampling named_sampling(std::string_view mode, std::string_view padding, bool align_corners) {
  PointSampling points;
  if (mode == "nearest") {
    points.filter.kind = InterpolationFilter::Kind::Nearest;
  } else if (mode == "bicubic" || mode == "cubic") {
    points.filter.kind = InterpolationFilter::Kind::Cubic;
  } else if (mode != "bilinear" && mode != "linear") {
    fail<ArgumentError>("grid_sample: there is no mode {}", quote(mode));
  }
  if (padding == "border") {
    points.exterior = Exterior::Border;
  } else if (padding == "reflection") {
    points.exterior = align_corners ? Exterior::MirrorAtCenter : Exterior::MirrorAtEdge;
  } else if (padding != "zeros") {
    fail<ArgumentError>("grid_sample: there is no padding_mode {}", quote(padding));
  }
  return points;
}

}  // namespace

Tensor ops::sample_grid(const Tensor& x, const Tensor& grid, std::string_view mode,
                        std::string_view padding, bool align_corners, bool moves_points) {
  const auto [filter, exterior] = named_sampling(mode, padding, align_corners);
  const int dimensions = rank_of(x) - 2;
  check_floats(grid, "grid_sample");
  if (dimensions < 1 || rank_of(grid) != rank_of(x) ||
      !assume_equal(shape_of(grid)[0], shape_of(x)[0]) ||
      !assume_equal(shape_of(grid).back(), dimensions)) {
    fail<ArgumentError>("grid_sample: {} is no grid of points in {}", type_of(grid), type_of(x));
  }
  const bool is_moved = moves_points && exterior != Exterior::Zeros &&
                        filter.kind != InterpolationFilter::Kind::Cubic;
  const Shape sizes = part(shape_of(grid), 1, dimensions + 1);
  const Tensor points = reshape(widen(grid), {shape_of(x)[0], element_count(sizes), dimensions});
  Tensors coordinates;
  for (int axis = 0; axis < dimensions; ++axis) {
    const Expr& length = shape_of(x)[axis + 2];
    const Tensor shifted = last_axis_entry(points, dimensions - 1 - axis) + 1;
    const Tensor size = size_as_float(length, points.dtype());
    const Tensor place = (align_corners ? shifted * (size - 1) : shifted * size - 1) * 0.5;
    coordinates.push_back(is_moved ? moved_inside(place, length, exterior) : place);
  }
  const bool is_nearest = filter.kind == InterpolationFilter::Kind::Nearest;
  const Tensor values =
      sample_at_points(is_nearest ? x : cast(x, interpolation_type(x.dtype())), coordinates,
                       {filter, is_moved ? Exterior::Zeros : exterior});
  return reshape(cast(values, x.dtype()), joined(part(shape_of(x), 0, 2), sizes));
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, std::string_view mode,
                   std::string_view padding_mode, bool align_corners) {
  for (int axis = 2; axis < rank_of(x); ++axis) {
    if (assume_at_least(shape_of(x)[axis], 1)) continue;
    fail<ArgumentError>("grid_sample: {} has no elements to sample", type_of(x));
  }
  return sample_grid(x, grid, mode, padding_mode, align_corners, /*moves_points=*/true);
}

Tensor affine_grid(const Tensor& theta, const SizeList& size, bool align_corners) {
  const Shape image = checked_shape(size, "affine_grid");
  const int dimensions = count(image) - 2;
  if (dimensions != 2 && dimensions != 3) {
    fail<ArgumentError>("affine_grid: expected the size of an image or a volume, got [{}]",
                        join(image));
  }
  check_floats(theta, "affine_grid");
  check_shape(theta, {image[0], dimensions, dimensions + 1}, "affine_grid", "matrices");
  const Shape shape = joined(joined({image[0]}, part(image, 2, count(image))), {dimensions});
  const Indices at = identity_indices(shape);
  return widened(theta, [&](const Tensor& wide) {
    const auto column = [&](int n) { return reindex(wide, shape, {at[0], at.back(), n}); };
    Tensor grid = column(dimensions);
    for (int axis = 1; axis <= dimensions; ++axis) {
      const Expr& length = shape[axis];
      const Tensor steps = cast(iota(shape, at[axis] * 2 + 1 - length), wide.dtype());
      const Expr span = align_corners ? maximum(length - 1, 1) : length;
      grid += column(dimensions - axis) * (steps / size_as_float(span, wide.dtype()));
    }
    return grid;
  });
}

}  // namespace plait
