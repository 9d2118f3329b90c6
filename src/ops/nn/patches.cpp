#include "ops/core/core.h"
#include "ops/image/image.h"
#include "ops/nn/windows.h"
#include "plait/linear_algebra.h"

namespace plait::ops {
namespace {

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

/// The sum of `x` over the `size` channels around each one.
Tensor sum_over_nearby_channels(const Tensor& x, int64_t size) {
  const Expr& channels = shape_of(x)[1];
  const auto reach = [&](int64_t steps) {
    return assume_at_least(channels, steps) ? steps : channels;
  };
  const Expr before = reach((size - 1) / 2);
  const Expr after = reach(size / 2);
  const Shape shape = joined({before + after + 1}, shape_of(x));
  check_rank(shape.size());
  const Indices at = identity_indices(shape);
  Indices source = part(at, 1, count(at));
  source[1] = source[1] + at[0];
  const Tensor padded = pad_axis(x, 1, before, after, scalar_like(x, 0));
  return squeeze(sum_over(reindex(padded, shape, source), {0}), 0);
}

}  // namespace

Tensor col2im(const Tensor& columns, const Shape& image, const Window& window) {
  check_reducible(MapOp::Add, columns, "col2im");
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

Tensor deformable_convolution(const Tensor& x, const Tensor& weight, const Window& window,
                              int64_t groups, const Deformation& deformation) {
  check_floats(x, "deform_conv");
  const DType wide = arithmetic_type(x.dtype());
  const Shape counts = count_windows(x, window, false, "deform_conv");
  const Expr& batch = shape_of(x)[0];
  const Expr& channels = shape_of(x)[1];
  const Expr& outputs = shape_of(weight)[0];
  const int64_t offset_groups = deformation.groups;
  if (groups < 1 || offset_groups < 1 || !assume_equal(shape_of(weight)[1] * groups, channels) ||
      !assume_equal(modulo(outputs, groups), 0) ||
      !assume_equal(modulo(channels, offset_groups), 0)) {
    fail<ArgumentError>("{} groups and {} offset groups do not fit {} and the weight {}", groups,
                        offset_groups, type_of(x), type_of(weight));
  }

  const Expr planes = batch * offset_groups;
  const Expr taps = element_count(taps_of(window));
  const Expr places = element_count(counts);
  const auto per_tap = [&](const Tensor& given, int numbers, std::string_view what) {
    check_shape(given, joined({batch, taps * offset_groups * numbers}, counts), "deform_conv",
                what);
    return reshape(cast(given, wide), {planes, taps, numbers, places});
  };
  Tensor patches = sample_at_points(
      reshape(widen(x), joined({planes, floor_divide(channels, offset_groups)}, spatial_shape(x))),
      deformed_taps(per_tap(deformation.offsets, count(window), "offset"), window, counts), {});
  if (deformation.mask) {
    patches *= reshape(per_tap(*deformation.mask, 1, "mask"), {planes, 1, taps * places});
  }

  const Expr terms = shape_of(weight)[1] * taps;
  const Tensor product =
      matmul(reshape(cast(weight, wide), {groups, floor_divide(outputs, groups), terms}),
             reshape(patches, {batch, groups, terms, places}));
  return cast(reshape(product, joined({batch, outputs}, counts)), x.dtype());
}

Tensor local_response_norm(const Tensor& x, int64_t size, double alpha, double beta, double bias) {
  if (size < 1) fail<ArgumentError>("local_response_norm: size must be positive, not {}", size);
  const double factor = alpha / static_cast<double>(size);
  return widened(x, [&](const Tensor& wide) {
    return wide / pow(sum_over_nearby_channels(wide * wide, size) * factor + bias, beta);
  });
}

}  // namespace plait::ops
