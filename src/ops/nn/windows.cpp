#include "ops/nn/windows.h"

#include "ops/core/core.h"

namespace plait::ops {
namespace {

/// Keeps products of two settings far from overflow.
constexpr int64_t setting_limit = int64_t{1} << 30;

}  // namespace

Sizes for_each_axis(const PerAxis& values, int dimensions, int64_t lowest, std::string_view name,
                    std::string_view what) {
  if (count(values) != 1 && count(values) != dimensions) {
    fail<ArgumentError>("{}: the {} [{}] is not one number, nor one for each of {} axes", name,
                        what, join(values), dimensions);
  }
  for (const int64_t value : values) {
    if (value >= lowest && value <= setting_limit) continue;
    fail<ArgumentError>("{}: the {} must be from {} to 2^30, not {}", name, what, lowest, value);
  }
  return count(values) == dimensions ? values : Sizes(dimensions, values[0]);
}

Window make_window(const Sizes& taps, const PerAxis& stride, const PerAxis& dilation,
                   const Padding& padding, std::string_view name) {
  const int dimensions = count(taps);
  const Sizes sizes = for_each_axis(taps, dimensions, 1, name, "kernel size");
  const Sizes strides = for_each_axis(stride, dimensions, 1, name, "stride");
  const Sizes dilations = for_each_axis(dilation, dimensions, 1, name, "dilation");
  const Sizes before = for_each_axis(padding.before, dimensions, 0, name, "padding");
  const Sizes after =
      padding.after.empty() ? before : for_each_axis(padding.after, dimensions, 0, name, "padding");
  return map_each(sequence(0, dimensions), [&](int axis) {
    return Slide{sizes[axis], strides[axis], dilations[axis], before[axis], after[axis]};
  });
}

Shape count_windows(const Tensor& x, const Window& window, bool ceil_mode, std::string_view name) {
  return map_each(sequence(0, count(window)), [&](int axis) {
    const Slide& slide = window[axis];
    const Expr& size = shape_of(x)[axis + 2];
    const Expr room = size + slide.before + slide.after - slide.span();
    const Expr reach = ceil_mode ? room + (slide.stride - 1) : room;
    if (!assume_at_least(reach, 0)) {
      fail<ArgumentError>("{}: a window of {} does not fit axis {} of {}, padded by {} and {}",
                          name, slide.span(), axis + 2, type_of(x), slide.before, slide.after);
    }
    const Expr last = floor_divide(reach, slide.stride);
    const bool starts_too_late =
        ceil_mode && !assume_at_least(size + slide.before - 1, last * slide.stride);
    return starts_too_late ? last : last + 1;
  });
}

std::string to_string(const Slide& slide) {
  return text("{} taps by {} dilated {} padded {} {}", slide.taps, slide.stride, slide.dilation,
              slide.before, slide.after);
}

Shape taps_of(const Window& window) {
  return map_each(window, [](const Slide& slide) { return Expr(slide.taps); });
}

Shape spatial_shape(const Tensor& x) { return part(shape_of(x), 2, rank_of(x)); }

Tensor with_batch(const Tensor& x, int dimensions, std::string_view name) {
  if (dimensions < 1) fail<ArgumentError>("{}: there must be a spatial axis", name);
  if (rank_of(x) == dimensions + 2) return x;
  if (rank_of(x) == dimensions + 1) return expand_dims(x, {0});
  fail<ArgumentError>("{}: expected [batch, channels] and {} more axes, got {}", name, dimensions,
                      type_of(x));
}

Tensor batched_like(const Tensor& result, const Tensor& x) {
  return rank_of(result) == rank_of(x) ? result : squeeze(result, {0});
}

Tensor pad_for(const Tensor& x, const Window& window, const Shape& counts, const Tensor& fill,
               int first_axis) {
  // Passes call this too. So it cannot use `pad`, whose check of the new sizes may take a guard.
  Shape shape = shape_of(x);
  Indices at = identity_indices(shape);
  std::vector<Expr> conditions;
  for (int number = 0; number < count(window); ++number) {
    const Slide& slide = window[number];
    const int axis = first_axis + number;
    const Expr& size = shape_of(x)[axis];
    const Expr needed = (counts[number] - 1) * slide.stride + slide.span();
    shape[axis] = is_nonnegative(size + slide.before - needed) ? size + slide.before : needed;
    at[axis] = Expr::index(axis, shape[axis]) - slide.before;
    conditions.insert(conditions.end(), {at[axis], size - 1 - at[axis]});
  }
  return reindex_or(x, shape, at, conditions, reshape(fill, {}));
}

Indices padded_position(const Window& window, const Indices& places, const Indices& taps) {
  return map_each(sequence(0, count(window)), [&](int axis) {
    return places[axis] * window[axis].stride + taps[axis] * window[axis].dilation;
  });
}

Tensor windows_within(const Tensor& padded, const Window& window, const Shape& counts) {
  const Shape shape = joined(joined(part(shape_of(padded), 0, 2), taps_of(window)), counts);
  check_rank(shape.size());
  const Indices at = identity_indices(shape);
  const int places = 2 + count(window);
  const Indices position =
      padded_position(window, part(at, places, count(at)), part(at, 2, places));
  return reindex(padded, shape, joined(part(at, 0, 2), position));
}

Sizes axis_range(int first, int count) {
  Sizes axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace plait::ops
