#include "ops/core/core.h"
#include "ops/image/image.h"
#include "ops/nn/windows.h"
#include "trace/staging.h"

namespace plait::ops {
namespace {

/// What the bins of each region read along one axis of the image, as [regions, taps, bins].
struct RegionTaps {
  /// A place is -1 for a tap that counts as zero.
  Tensor places;
  std::optional<Tensor> weights = {};
};

/// [regions, channels, row taps, column taps, row bins, column bins]: each weighted element of `x`
/// that a bin reads. `images` says which image each region lies in.
Tensor read_region_taps(const Tensor& x, const Tensor& images, const RegionTaps& rows,
                        const RegionTaps& columns) {
  const Shape& down = shape_of(rows.places);
  const Shape& across = shape_of(columns.places);
  const Shape shape{down[0], shape_of(x)[1], down[1], across[1], down[2], across[2]};
  const Indices at = identity_indices(shape);
  const auto spread = [&](const Tensor& table, int axis) {
    return reindex(table, shape, {at[0], at[2 + axis], at[4 + axis]});
  };
  const Tensor row = spread(rows.places, 0);
  const Tensor column = spread(columns.places, 1);
  Tensor terms =
      gather(x, {0, at[1], 0, 0}, {0, 2, 3}, {reindex(images, shape, {at[0]}), row, column});
  if (rows.weights && columns.weights) {
    terms *= spread(*rows.weights, 0) * spread(*columns.weights, 1);
  }
  return where((row < 0) | (column < 0), 0, terms);
}

/// The regions, which have `numbers` each, as [regions, 1, 1, numbers] in the arithmetic type.
Tensor checked_regions(const Tensor& x, const Tensor& regions, int numbers) {
  check_floats(x, "region pooling");
  if (rank_of(x) != 4 || regions.dtype() != x.dtype() || rank_of(regions) != 2 ||
      !assume_equal(shape_of(regions)[1], numbers)) {
    fail<ArgumentError>("expected images and regions of {} numbers each, got {} and {}", numbers,
                        type_of(x), type_of(regions));
  }
  return expand_dims(cast(regions, arithmetic_type(x.dtype())), {1, 2});
}

/// The largest of the whole numbers `lengths`, from 1 to `limit`, as a size that the plan binds.
Expr bind_longest(const Tensor& lengths, const Expr& limit) {
  const Tensor longest = max_over(cast(flatten(lengths), DType::Int64), {0});
  return bind_size(reshape(maximum(minimum(longest, size_value(limit)), 1), {}));
}

/// One tap for each element, from weighted taps that lie within `span` elements of an axis of
/// `size`.
RegionTaps merge_region_taps(const Tensor& places, const Tensor& weights, const Expr& span,
                             const Expr& size) {
  const Tensor first = min_over(where(places < 0, size_value(size), places), {1});
  const Tensor elements = first + positions({span, 1}, 0);
  const Tensor shares =
      where(expand_dims(places, 1) == expand_dims(elements, 2), expand_dims(weights, 1), 0);
  return {where(elements <= max_over(places, {1}), elements, -1),
          squeeze(sum_over(shares, {2}), 2)};
}

/// One axis of roi_align, where each of the `bins` of a region is `width` wide and takes `samples`.
/// Those two and `start` are [regions, 1, 1]. Each sample has two taps. Where a region has fewer
/// samples than the others, the spare ones are zero for an average, and repeat the last for a
/// maximum.
RegionTaps aligned_bins(const Tensor& start, const Tensor& width, const Tensor& samples,
                        int64_t bins, const Expr& size, const RoiAlignOptions& options) {
  const int64_t ratio = options.sampling_ratio;
  // Adaptive samples are over half an element apart, so this many span the image and its margin.
  const Expr slots = ratio > 0 ? ratio : bind_longest(samples, size * 2 + 8);
  const Shape table{1, slots * 2, bins};
  const Indices at = identity_indices(table);
  const auto numbered = [&](const Expr& n) { return cast(iota(table, n), start.dtype()); };
  const Tensor low = start + numbered(at[2]) * width;
  Tensor sample = numbered(floor_divide(at[1], 2));
  if (ratio <= 0) sample += maximum(floor((-1 - low) * samples / width) - 1, 0);
  const Tensor coordinate = low + (minimum(sample, samples - 1) + 0.5) * width / samples;

  const Tensor length = size_as_float(size, start.dtype());
  Tensor is_zero = (samples < 1) | (coordinate < -1) | (coordinate > length);
  if (options.is_average) is_zero = is_zero | (sample >= samples);
  const Tensor inside = clip(coordinate, 0, length - 1);
  const Tensor place = floor(inside) + numbered(modulo(at[1], 2));
  const Tensor places = where(is_zero, -1, clamp_onto_axis(place, size));
  const Tensor weights = InterpolationFilter().weight(place - inside);
  // Adaptive samples are also at most one element apart, so that neighbours share a tap.
  if (ratio <= 0 && options.is_average) return merge_region_taps(places, weights, slots + 2, size);
  return {places, weights};
}

/// One axis of max_roi_pool, for regions from the element `first` to the element `last`.
RegionTaps quantized_bins(const Tensor& first, const Tensor& last, int64_t bins, const Expr& size) {
  const Tensor width = maximum(last - first + 1, 1) / bins;
  const Tensor bin = cast(positions({bins}, 0), first.dtype());
  const auto edge = [&](const Tensor& offset) { return clamp_onto_axis(first + offset, size + 1); };
  const Tensor begin = edge(floor(bin * width));
  const Tensor end = edge(ceil((bin + 1) * width));
  const Tensor slots = positions({bind_longest(end - begin, size), 1}, 0);
  return {where(begin < end, minimum(begin + slots, end - 1), -1)};
}

}  // namespace

Tensor roi_align(const Tensor& x, const Tensor& regions, const Tensor& images,
                 const RoiAlignOptions& options) {
  const Tensor corners = checked_regions(x, regions, 4) * options.spatial_scale;
  check_shape(images, {shape_of(corners)[0]}, "roi_align", "batch indices");
  const Sizes bins = for_each_axis(options.bins, 2, 1, "roi_align", "output size");
  const int64_t ratio = options.sampling_ratio;
  if (ratio > 1024) fail<UnsupportedError>("sampling_ratio {} is past the limit of 1024", ratio);

  Tensors counts;
  const std::vector<RegionTaps> axes = map_each(sequence(0, 2), [&](int axis) {
    const double shift = options.is_half_pixel ? 0.5 : 0;
    const Tensor start = last_axis_entry(corners, 1 - axis) - shift;
    const Tensor extent = last_axis_entry(corners, 3 - axis) - shift - start;
    const Tensor width = (options.is_half_pixel ? extent : maximum(extent, 1)) / bins[axis];
    counts.push_back(ratio > 0 ? full_like(width, ratio) : maximum(ceil(width), 0));
    return aligned_bins(start, width, counts[axis], bins[axis], shape_of(x)[axis + 2], options);
  });
  const Tensor terms = read_region_taps(widen(x), as_int64(images, "roi_align"), axes[0], axes[1]);
  const Tensor samples = expand_dims(maximum(counts[0] * counts[1], 1), 1);
  return cast(options.is_average ? squeeze(sum_over(terms, {2, 3}), {2, 3}) / samples
                                 : squeeze(max_over(terms, {2, 3}), {2, 3}),
              x.dtype());
}

Tensor max_roi_pool(const Tensor& x, const Tensor& regions, const PerAxis& bins,
                    double spatial_scale) {
  const Tensor numbers = checked_regions(x, regions, 5);
  const Sizes sizes = for_each_axis(bins, 2, 1, "max_roi_pool", "pooled shape");
  const Tensor exact = numbers * spatial_scale;
  // Halves round away from zero.
  const Tensor corners = trunc(exact) + trunc((exact - trunc(exact)) * 2);
  const std::vector<RegionTaps> axes = map_each(sequence(0, 2), [&](int axis) {
    return quantized_bins(last_axis_entry(corners, 2 - axis), last_axis_entry(corners, 4 - axis),
                          sizes[axis], shape_of(x)[axis + 2]);
  });
  const Tensor images = cast(flatten(last_axis_entry(numbers, 0)), DType::Int64);
  const Tensor terms = read_region_taps(widen(x), images, axes[0], axes[1]);
  return cast(squeeze(max_over(terms, {2, 3}), {2, 3}), x.dtype());
}

}  // namespace plait::ops
