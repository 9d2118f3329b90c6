#include "base/text.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/window_attributes.h"
#include "ops/core/checks.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/views.h"
#include "ops/image/interpolation.h"
#include "ops/nn/normalization.h"

namespace plait::onnx {
namespace {

using namespace ops;

PointSampling read_point_sampling(Call& call, bool aligns_corners) {
  using enum InterpolationFilter::Kind;
  using enum Exterior;
  const std::string mode =
      call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  PointSampling sampling;
  if (mode == "nearest") sampling.filter.kind = Nearest;
  if (mode.ends_with("cubic")) sampling.filter.kind = Cubic;
  if (padding == "border") sampling.exterior = Border;
  if (padding == "reflection") sampling.exterior = aligns_corners ? MirrorAtCenter : MirrorAtEdge;
  return sampling;
}

Results translate_grid_sample(Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& grid = call.input(1);
  const int dimensions = count_spatial_axes(x);
  check_floats(grid, "grid_sample");
  if (rank_of(grid) != rank_of(x) || !assume_equal(shape_of(grid)[0], shape_of(x)[0]) ||
      !assume_equal(shape_of(grid).back(), dimensions)) {
    fail<ArgumentError>("{} is no grid of points in {}", type_of(grid), type_of(x));
  }
  const bool aligns_corners = call.flag("align_corners");
  const PointSampling sampling = read_point_sampling(call, aligns_corners);
  const Shape sizes = part(shape_of(grid), 1, dimensions + 1);
  const Tensor points = reshape(cast(grid, arithmetic_type(grid.dtype())),
                                {shape_of(x)[0], element_count(sizes), dimensions});
  const Tensors coordinates = map_each(sequence(0, dimensions), [&](int axis) {
    const Tensor shifted = last_axis_entry(points, dimensions - 1 - axis) + 1;
    const Tensor size = size_as_float(shape_of(x)[axis + 2], points.dtype());
    return (aligns_corners ? shifted * (size - 1) : shifted * size - 1) * 0.5;
  });
  const bool is_nearest = sampling.filter.kind == InterpolationFilter::Kind::Nearest;
  const Tensor source = is_nearest ? x : cast(x, interpolation_type(x.dtype()));
  return reshape(cast(sample_at_points(source, coordinates, sampling), x.dtype()),
                 joined(part(shape_of(x), 0, 2), sizes));
}

Results translate_affine_grid(Call& call) {
  const Shape image = checked_shape(call.shape(1), "affine_grid");
  const int dimensions = count(image) - 2;
  if (dimensions != 2 && dimensions != 3) {
    fail<ArgumentError>("expected the size of an image or a volume, got [{}]", join(image));
  }
  check_floats(call.input(0), "affine_grid");
  check_shape(call.input(0), {image[0], dimensions, dimensions + 1}, "affine_grid", "matrices");
  const bool aligns_corners = call.flag("align_corners");
  const Shape shape = joined(joined({image[0]}, part(image, 2, count(image))), {dimensions});
  const Indices at = identity_indices(shape);
  return widened(call.input(0), [&](const Tensor& theta) {
    const auto column = [&](int n) { return reindex(theta, shape, {at[0], at.back(), n}); };
    Tensor grid = column(dimensions);
    for (int axis = 1; axis <= dimensions; ++axis) {
      const Expr& size = shape[axis];
      const Tensor steps = cast(iota(shape, at[axis] * 2 + 1 - size), theta.dtype());
      const Expr span = aligns_corners ? maximum(size - 1, 1) : size;
      grid += column(dimensions - axis) * (steps / size_as_float(span, theta.dtype()));
    }
    return grid;
  });
}

}  // namespace

OperatorTable sampling_operators() {
  return {
      {"AffineGrid", translate_affine_grid},
      {"GridSample", translate_grid_sample},
  };
}

}  // namespace plait::onnx
