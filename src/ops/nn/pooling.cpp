#include "ops/nn/pooling.h"

#include <limits>

#include "base/narrow_types.h"
#include "ops/core/core.h"

namespace plait {

using namespace ops;

namespace {

Window window_from_options(const Tensor& x, const PerAxis& kernel_size, const PoolOptions& options,
                           std::string_view name) {
  return make_window(for_each_axis(kernel_size, rank_of(x) - 2, 1, name, "kernel size"),
                     options.stride.empty() ? kernel_size : options.stride, options.dilation,
                     options.padding, name);
}

/// The windows that PyTorch's settings give over `x`, which has a batch axis.
Pool pool_from_options(const Tensor& x, const PerAxis& kernel_size, const PoolOptions& options,
                       const std::string& name) {
  const Window window = window_from_options(x, kernel_size, options, name);
  for (const Slide& slide : window) {
    if (std::max(slide.before, slide.after) < slide.span()) continue;
    fail<ArgumentError>("{}: the padding must be less than the window's span of {}", name,
                        slide.span());
  }
  const Fit given = options.ceil_mode ? Fit::Ceil : Fit::Floor;
  return {x, window, options.padding.is_same ? Fit::SameUpper : given, name};
}

/// The maxima and their positions. A window whose taps all miss the input has the position -1.
Tensors find_maxima(const Tensor& x, const Pool& pool) {
  const Tensor taps = pool.windows(x, constant(identity_of(MapOp::Maximum, x.dtype())));
  const Tensor largest = max_over(taps, pool.tap_axes());

  // Narrow positions fill a vector as the elements do.
  const Shape plane = joined({1, 1}, spatial_shape(x));
  const bool is_small = assume_at_least(std::numeric_limits<int32_t>::max(), element_count(plane));
  const DType dtype = is_small ? DType::Int32 : DType::Int64;
  const Tensor nowhere = constant(Scalar::highest(dtype));
  const Tensor position = pool.windows(
      cast(iota(plane, flatten_index(identity_indices(plane), plane)), dtype), nowhere);
  // The least key is the first maximum, or the last NaN, whose keys count down from -1.
  const Tensor key = where(isnan(taps), -1 - position, where(taps == largest, position, nowhere));
  const Tensor least = min_over(key, pool.tap_axes());
  const Tensor found = where(least < 0, -1 - least, where(least == nowhere, -1, least));
  return {squeeze(largest, pool.tap_axes()), squeeze(cast(found, DType::Int64), pool.tap_axes())};
}

Tensors route_to_maxima(const Tensors& operands) {
  const Tensor& x = operands[0];
  const Tensor& chosen = operands[1];
  const Tensor& cotangent = operands[2];
  const Shape planes = joined(part(shape_of(x), 0, 2), {element_count(spatial_shape(x))});
  const Indices at = identity_indices(shape_of(chosen));
  const Tensor updates = where(chosen < 0, 0, cotangent);
  return {widened(updates, [&](const Tensor& wide) {
    return reshape(scatter_into(zeros_of({wide.dtype(), planes}), wide,
                                {MapOp::Add, {at[0], at[1], 0}, {2}}, {chosen}),
                   shape_of(x));
  })};
}

/// How many taps of each window lie within the input, or within its padding too.
Tensor count_terms(const Tensor& x, const Pool& pool, bool include_padding) {
  const Indices at = identity_indices(pool.counts);
  Expr terms = 1;
  for (int axis = 0; axis < count(at); ++axis) {
    const Slide& slide = pool.window[axis];
    const Expr start = at[axis] * slide.stride - pool.before[axis];
    const Expr end = shape_of(x)[axis + 2] + (include_padding ? pool.after[axis] : 0);
    const Expr skipped = include_padding ? 0 : maximum(ceil_divide(-start, slide.dilation), 0);
    const Expr reached = minimum(ceil_divide(end - start, slide.dilation), slide.taps);
    const bool may_miss = std::max(slide.before, slide.after) >= slide.span();
    terms = terms * (may_miss ? maximum(reached - skipped, 0) : reached - skipped);
  }
  return terms.has_indices() ? iota(pool.counts, terms) : size_value(terms);
}

Tensor average_windows(const Tensor& x, const Pool& pool, const Tensor& terms) {
  check_floats(x, "avg_pool");
  const Tensor sums = sum_over(pool.windows(x, scalar_like(x, 0)), pool.tap_axes());
  return squeeze(sums, pool.tap_axes()) / cast(terms, x.dtype());
}

/// Window w of `outputs` covers floor(w * size / outputs) up to ceil((w + 1) * size / outputs).
Tensor average_adaptively(const Tensor& x, const Shape& outputs) {
  const Shape sizes = spatial_shape(x);
  const int dimensions = count(sizes);
  const Shape taps = map_each(sequence(0, dimensions), [&](int axis) {
    const bool is_even = modulo(sizes[axis], outputs[axis]) == 0;
    return floor_divide(sizes[axis], outputs[axis]) + (is_even ? 0 : 2);
  });
  const Shape shape = joined(joined(part(shape_of(x), 0, 2), taps), outputs);
  const Indices at = identity_indices(shape);
  const auto start = [&](int axis, const Expr& place) {
    return floor_divide(place * sizes[axis], outputs[axis]);
  };
  const auto length = [&](int axis, const Expr& place) {
    return ceil_divide((place + 1) * sizes[axis], outputs[axis]) - start(axis, place);
  };
  Indices source = part(at, 0, 2);
  std::vector<Expr> conditions;
  Expr terms = 1;
  for (int axis = 0; axis < dimensions; ++axis) {
    const Expr& place = at[2 + dimensions + axis];
    source.push_back(start(axis, place) + at[2 + axis]);
    conditions.push_back(length(axis, place) - 1 - at[2 + axis]);
    terms = terms * length(axis, Expr::index(axis, outputs[axis]));
  }
  const Sizes tap_axes = axis_range(2, dimensions);
  const Tensor windows = reindex_or(x, shape, source, conditions, scalar_like(x, 0));
  return squeeze(sum_over(windows, tap_axes), tap_axes) / cast(iota(outputs, terms), x.dtype());
}

}  // namespace

ops::Pool::Pool(const Tensor& x, Window slides, Fit rule, std::string_view name)
    : window(std::move(slides)), fit(rule) {
  if (fit == Fit::Floor || fit == Fit::Ceil) {
    before = map_each(window, [](const Slide& slide) { return Expr(slide.before); });
    after = map_each(window, [](const Slide& slide) { return Expr(slide.after); });
    counts = count_windows(x, window, fit == Fit::Ceil, name);
    return;
  }
  for (int axis = 0; axis < count(window); ++axis) {
    const Slide& slide = window[axis];
    const Expr& size = shape_of(x)[axis + 2];
    const Expr total = maximum(slide.span() - 1 - modulo(size + slide.stride - 1, slide.stride), 0);
    const Expr half = floor_divide(fit == Fit::SameUpper ? total : total + 1, 2);
    const auto [least, most] = half.bounds();
    before.push_back(least == most ? least : half);
    after.push_back(total - before.back());
    counts.push_back(ceil_divide(size, slide.stride));
  }
}

ops::Pool ops::Pool::truncating(const Tensor& x, const PerAxis& kernel_size,
                                const PoolOptions& options, std::string_view name) {
  Window slides = window_from_options(x, kernel_size, options, name);
  if (options.padding.is_same) return {x, std::move(slides), Fit::SameUpper, name};
  for (int axis = 0; axis < count(slides); ++axis) {
    Slide& slide = slides[axis];
    if (options.ceil_mode) slide.after += slide.stride - 1;
    if (!assume_at_least(shape_of(x)[axis + 2] + slide.before + slide.after, slide.span())) {
      slide.after += slide.stride - 1;
    }
  }
  return {x, std::move(slides), Fit::Floor, name};
}

Tensor ops::Pool::padded(const Tensor& x, const Tensor& fill) const {
  Shape ends(2);
  for (int axis = 0; axis < count(window); ++axis) {
    // Where there is no window, a stride that is longer than the span would make this negative.
    const Slide& slide = window[axis];
    const Expr reach = (counts[axis] - 1) * slide.stride + slide.span();
    const Expr needed = slide.span() < slide.stride ? maximum(reach, 0) : reach;
    const Expr missing = needed - before[axis] - shape_of(x)[axis + 2];
    const bool is_long_enough = is_nonnegative(-missing) || (fit != Fit::Ceil && after[axis] == 0);
    ends.push_back(is_long_enough ? 0 : missing);
  }
  return pad(x, joined(Shape(2), before), ends, fill);
}

Tensor ops::Pool::windows(const Tensor& x, const Tensor& fill) const {
  return windows_within(padded(x, fill), window, counts);
}

std::pair<Tensor, Tensor> ops::pool_maxima(const Tensor& x, const Pool& pool,
                                           std::string_view name) {
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) {
    fail<ArgumentError>("{}: expected real numbers, got {}", name, type_of(x));
  }
  const Tensor operand = cast(x, unpacked_type(x.dtype()));
  const CompositeAttributes attributes = PoolAttributes{pool.window, pool.fit};
  const auto derivative = [attributes](const Backward& backward) -> Tensors {
    if (!Node::is_set(backward.cotangents[0])) return {Tensor()};
    return composite("max_pool_backward", attributes,
                     {backward.inputs[0], backward.results[1], backward.cotangents[0]},
                     route_to_maxima);
  };
  const auto definition = [&](const Tensors& operands) { return find_maxima(operands[0], pool); };
  const Tensors results = composite("max_pool", attributes, {operand}, definition, {}, derivative);
  return {cast(results[0], x.dtype()), results[1]};
}

Tensor ops::pool_averages(const Tensor& x, const Pool& pool, bool include_padding) {
  const auto definition = [&](const Tensors& operands) -> Tensors {
    return {average_windows(operands[0], pool, count_terms(x, pool, include_padding))};
  };
  return widened(x, [&](const Tensor& wide) {
    return composite(std::string(average_pool_name),
                     PoolAttributes{pool.window, pool.fit, include_padding}, {wide}, definition)[0];
  });
}

Tensor ops::pool_averages_with_even_padding(const Tensor& x, const Pool& pool) {
  if (pool.after == pool.before) return pool_averages(x, pool, /*include_padding=*/true);
  Pool counted = pool;
  counted.after = pool.before;
  return widened(x, [&](const Tensor& wide) {
    return average_windows(wide, pool, count_terms(x, counted, true));
  });
}

std::pair<Tensor, Tensor> MaxPooling::with_indices(const Tensor& x, const PerAxis& kernel_size,
                                                   const PoolOptions& options) const {
  const std::string name = text("max_pool{}d", dimensions);
  const Tensor given = with_batch(x, dimensions, name);
  const auto [maxima, places] =
      pool_maxima(given, pool_from_options(given, kernel_size, options, name), name);
  return {batched_like(maxima, x), batched_like(places, x)};
}

Tensor MaxPooling::operator()(const Tensor& x, const PerAxis& kernel_size,
                              const PoolOptions& options) const {
  return with_indices(x, kernel_size, options).first;
}

Tensor AveragePooling::operator()(const Tensor& x, const PerAxis& kernel_size,
                                  const PoolOptions& options) const {
  const std::string name = text("avg_pool{}d", dimensions);
  check_floats(x, name);
  const Tensor given = with_batch(x, dimensions, name);
  const Pool pool = pool_from_options(given, kernel_size, options, name);
  return batched_like(pool_averages(given, pool, options.count_include_pad), x);
}

Tensor AdaptiveAveragePooling::operator()(const Tensor& x, const PerAxis& output_size) const {
  const std::string name = text("adaptive_avg_pool{}d", dimensions);
  check_floats(x, name);
  const Tensor given = with_batch(x, dimensions, name);
  const Shape outputs = to_shape(for_each_axis(output_size, dimensions, 1, name, "output size"));
  const auto average = [&](const Tensor& wide) { return average_adaptively(wide, outputs); };
  return batched_like(widened(given, average), x);
}

std::pair<Tensor, Tensor> AdaptiveMaxPooling::with_indices(const Tensor& x,
                                                           const SizeList& output_size) const {
  constexpr std::string_view name = "adaptive_max_pool";
  const Shape plane = spatial_shape(with_batch(x, dimensions, name));
  Shape counts = checked_shape(output_size, name);
  if (count(counts) == 1) counts = Shape(dimensions, counts[0]);
  const auto is_positive = [](const Expr& size) { return assume_at_least(size, 1); };
  if (count(counts) != dimensions || !std::ranges::all_of(joined(plane, counts), is_positive)) {
    fail<ArgumentError>("{}: cannot pool {} to [{}]", name, type_of(x), join(counts));
  }
  // Each window is made as long as the longest by repeating its last element.
  const Shape taps = map_each(sequence(0, dimensions),
                              [&](int axis) { return ceil_divide(plane[axis], counts[axis]) + 1; });
  const Shape table = joined(counts, taps);
  check_rank(table.size());
  const Indices at = identity_indices(table);
  const Indices position = map_each(sequence(0, dimensions), [&](int axis) {
    return minimum(floor_divide(at[axis] * plane[axis], counts[axis]) + at[dimensions + axis],
                   ceil_divide((at[axis] + 1) * plane[axis], counts[axis]) - 1);
  });
  const Tensor places = flatten(iota(table, flatten_index(position, plane)), dimensions);
  const Tensor windows = take(flatten(x, -dimensions), places, -1);
  const Tensor best = argmax(windows, -1, true);
  return {squeeze(take_along_axis(windows, best), -1),
          squeeze(take_along_axis(broadcast_to(places, shape_of(windows)), best), -1)};
}

}  // namespace plait
