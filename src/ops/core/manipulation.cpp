#include <utility>

#include "ops/core/core.h"
#include "trace/staging.h"

// Operators that join, cut, repeat and extend tensors.

namespace plait {

using namespace ops;

namespace {

/// A kernel tests each element against every piece, so longer lists are joined as a tree.
constexpr int concat_fan_in = 8;

/// Gives the pieces one element type, and exactly the same sizes on the other axes.
Tensors aligned_pieces(const Tensors& arrays, int axis, std::string_view name) {
  const TensorType& first = type_of(arrays[0]);
  const bool is_mixed =
      std::ranges::any_of(arrays, [&](const Tensor& x) { return x.dtype() != first.dtype; });
  const Tensors pieces = is_mixed ? promote({arrays.begin(), arrays.end()}, name) : arrays;
  return map_each(pieces, [&](const Tensor& piece) {
    Shape shape = first.shape;
    if (rank_of(piece) == count(shape)) shape[axis] = shape_of(piece)[axis];
    if (!std::ranges::equal(shape, shape_of(piece), assume_equal)) {
      fail<ArgumentError>("{}: {} and {} may differ only in the size of axis {}", name, first,
                          type_of(piece), axis);
    }
    return reindex(piece, shape, identity_indices(shape));
  });
}

Tensor join_along(const Tensors& arrays, int64_t axis, std::string_view name) {
  if (arrays.empty()) fail<ArgumentError>("{}: there is nothing to join", name);
  const int along = normalize_axis(axis, rank_of(arrays[0]), name);
  Tensors pieces = aligned_pieces(arrays, along, name);
  Tensor first = pieces[0];
  std::erase_if(pieces, [&](const Tensor& piece) { return shape_of(piece)[along] == 0; });
  if (pieces.empty()) return first;
  while (pieces.size() > 1) {
    Tensors wider;
    for (int begin = 0; begin < count(pieces); begin += concat_fan_in) {
      const int end = std::min(begin + concat_fan_in, count(pieces));
      wider.push_back(concat_pieces(part(pieces, begin, end), along));
    }
    pieces = std::move(wider);
  }
  return pieces[0];
}

/// Gives `axis` a new size, and reads its position i at `source(i)`.
Tensor remap_axis(const Tensor& x, int axis, const Expr& size,
                  const std::function<Expr(const Expr&)>& source) {
  Shape shape = shape_of(x);
  shape[axis] = size;
  Indices indices = identity_indices(shape);
  indices[axis] = source(indices[axis]);
  return reindex(x, shape, indices);
}

/// Each position n of `counts`, `counts[n]` times over.
Tensor repeated_positions(const Tensor& counts) {
  const Tensor is_valid = less_equal(size_value(0), min_over(counts, {0}));
  const Expr total =
      size_from_data(reshape(where(is_valid, sum_over(counts, {0}), size_value(-1)), {}));
  if (!assume_at_least(total, 0)) fail<ArgumentError>("repeat: a count is negative");
  // The position goes up by one wherever a run ends.
  const Tensor ends =
      index_put(zeros({total + 1}, DType::Int64), {cumulative_sum(counts)}, 1, true);
  return cumulative_sum(narrow(ends, 0, 0, total));
}

Expr padded_size(const Tensor& x, int axis, const Expr& before, const Expr& after) {
  Expr size = before + shape_of(x)[axis] + after;
  if (!assume_at_least(size, 0)) {
    fail<ArgumentError>("pad: cannot crop axis {} of {} below size 0", axis, type_of(x));
  }
  return size;
}

/// Where a position that may lie outside an axis of `size` elements reads from.
Expr fold_into_axis(const Expr& position, const Expr& size, std::string_view mode) {
  if (mode == "replicate") return minimum(maximum(position, 0), size - 1);
  if (mode == "circular") return modulo(position, size);
  const Expr period = maximum(size * 2 - 2, 1);
  const Expr phase = modulo(position, period);
  return minimum(phase, period - phase);
}

void check_not_empty(const Tensor& x, int axis, std::string_view name) {
  if (!assume_at_least(shape_of(x)[axis], 1)) {
    fail<ArgumentError>("{}: axis {} of {} has no element to repeat", name, axis, type_of(x));
  }
}

}  // namespace

Tensor ops::pad(const Tensor& x, const Shape& before, const Shape& after, const Tensor& fill) {
  if (count(before) != rank_of(x) || count(after) != rank_of(x) || fill.dtype() != x.dtype()) {
    fail<ArgumentError>("pad: {} needs two counts for each axis and a fill of its own type",
                        type_of(x));
  }
  Shape shape;
  Indices indices;
  std::vector<Expr> conditions;
  for (int axis = 0; axis < rank_of(x); ++axis) {
    shape.push_back(padded_size(x, axis, before[axis], after[axis]));
    indices.push_back(Expr::index(axis, shape.back()) - before[axis]);
    conditions.insert(conditions.end(), {indices.back(), shape_of(x)[axis] - 1 - indices.back()});
  }
  return reindex_or(x, shape, indices, conditions, reshape(fill, {}));
}

Tensor ops::pad_axis(const Tensor& x, int axis, const Expr& before, const Expr& after,
                     const Tensor& fill) {
  Shape all_before(rank_of(x));
  Shape all_after(rank_of(x));
  all_before[axis] = before;
  all_after[axis] = after;
  return pad(x, all_before, all_after, fill);
}

Tensor reduce_as(const Tensor& x, const Tensor& target) {
  const Shape& shape = shape_of(x);
  broadcast_operand(target, shape, "reduce_as");
  const int added = count(shape) - rank_of(target);
  Sizes axes;
  for (int axis = 0; axis < count(shape); ++axis) {
    if (axis < added || !assume_equal(shape[axis], shape_of(target)[axis - added])) {
      axes.push_back(axis);
    }
  }
  return reshape(sum_over(x, axes), shape_of(target));
}

Tensor concat(const Tensors& arrays, std::optional<int64_t> axis) {
  if (axis) return join_along(arrays, *axis, "concat");
  return join_along(map_each(arrays, [](const Tensor& x) { return flatten(x); }), 0, "concat");
}

Tensor stack(const Tensors& arrays, int64_t axis) {
  const Tensors pieces = map_each(arrays, [&](const Tensor& x) {
    if (!std::ranges::equal(shape_of(x), shape_of(arrays[0]), assume_equal)) {
      fail<ArgumentError>("stack: the shapes differ: {} and {}", type_of(arrays[0]), type_of(x));
    }
    return expand_dims(x, normalize_axis(axis, rank_of(x) + 1, "stack"));
  });
  return join_along(pieces, axis, "stack");
}

Tensors unstack(const Tensor& x, int64_t axis) {
  const int along = normalize_axis(axis, rank_of(x), "unstack");
  const int64_t size = specialize(shape_of(x)[along]);
  Tensors pieces;
  for (int64_t n = 0; n < size; ++n) pieces.push_back(squeeze(narrow(x, along, n, 1), along));
  return pieces;
}

Tensors split(const Tensor& x, const Size& sections, int64_t axis) {
  const int along = normalize_axis(axis, rank_of(x), "split");
  const Expr& total = shape_of(x)[along];
  const int64_t pieces = sections.value();
  if (pieces < 1 || !assume_equal(modulo(total, pieces), 0)) {
    fail<ArgumentError>("split: axis {} of {} does not divide into {} equal pieces", along,
                        type_of(x), pieces);
  }
  return split(x, Shape(pieces, floor_divide(total, pieces)), along);
}

Tensors split(const Tensor& x, const SizeList& sizes, int64_t axis) {
  const int along = normalize_axis(axis, rank_of(x), "split");
  Shape lengths = to_formulas(sizes);
  const auto rest = [&] {
    return shape_of(x)[along] - std::accumulate(lengths.begin(), lengths.end(), Expr(0));
  };
  const auto missing = std::ranges::find(lengths, Expr(-1));
  if (missing != lengths.end()) *missing = rest() - 1;
  const auto is_size = [](const Expr& size) { return assume_at_least(size, 0); };
  if (!std::ranges::all_of(lengths, is_size) || !assume_equal(rest(), 0)) {
    fail<ArgumentError>("split: the sizes [{}] do not make up axis {} of {}", join(sizes), along,
                        type_of(x));
  }
  Expr start = 0;
  return map_each(lengths, [&](const Expr& size) {
    return narrow(x, along, std::exchange(start, start + size), size);
  });
}

/// Where a roll divides an axis. Two slices are read in vectors, so a compiled function takes
/// those, if the shift is known and within the axis.
static std::optional<Expr> known_cut(const Expr& shift, const Expr& size) {
  if (!Assumptions::is_active() || !shift.constant() || shift == 0) return std::nullopt;
  const bool may_guard =
      !Assumptions::current().is_for_sole_specialization() && !depends_on_data(size);
  const Expr reach = shift.offset() > 0 ? shift : -shift;
  if ((!size.constant() && !may_guard) || !assume_at_least(size - 1, reach)) return std::nullopt;
  return shift.offset() > 0 ? size - shift : reach;
}

Tensor roll(const Tensor& x, const SizeList& shift, const Axes& axis) {
  if (!axis.listed()) return reshape(roll(flatten(x), shift, 0), shape_of(x));
  const Sizes axes = listed_axes(axis, rank_of(x));
  if (shift.size() != 1 && shift.size() != axes.size()) {
    fail<ArgumentError>("roll: the shifts [{}] do not match the axes [{}]", join(shift),
                        join(axes));
  }
  Tensor result = x;
  for (int n = 0; n < count(axes); ++n) {
    const int along = normalize_axis(axes[n], rank_of(x), "roll");
    const Expr& size = shape_of(x)[along];
    const Expr distance = modulo(shift[n % count(shift)].formula(), maximum(size, 1));
    if (const std::optional<Expr> cut = known_cut(shift[n % count(shift)].formula(), size)) {
      result =
          concat({narrow(result, along, *cut, size - *cut), narrow(result, along, 0, *cut)}, along);
    } else {
      // As a lookup, whose negative positions wrap, one program serves every shift.
      result = take(result, positions({size}, 0) - size_value(distance), along);
    }
  }
  return result;
}

Tensor tile(const Tensor& x, const SizeList& repetitions) {
  const int rank = std::max(rank_of(x), count(repetitions));
  const Shape counts =
      joined(Shape(rank - count(repetitions), 1), checked_shape(repetitions, "tile"));
  const Shape sizes = joined(Shape(rank - rank_of(x), 1), shape_of(x));
  Shape shape;
  Indices indices;
  for (int axis = 0; axis < rank; ++axis) {
    shape.push_back(sizes[axis] * counts[axis]);
    indices.push_back(modulo(Expr::index(axis, shape.back()), sizes[axis]));
  }
  return reindex(x, shape, part(indices, rank - rank_of(x), rank));
}

Tensor repeat(const Tensor& x, const Operand& repeats, std::optional<int64_t> axis) {
  if (!axis) return repeat(flatten(x), repeats, 0);
  const int along = normalize_axis(*axis, rank_of(x), "repeat");
  const Expr& size = shape_of(x)[along];
  if (const std::optional<Expr> times = plain_integer(repeats)) {
    if (!assume_at_least(*times, 0)) fail<ArgumentError>("repeat: the count is negative");
    return remap_axis(x, along, size * *times,
                      [&](const Expr& position) { return floor_divide(position, *times); });
  }
  const Tensor counts = broadcast_operand(as_int64(repeats, "repeat"), {size}, "repeat");
  return take(x, repeated_positions(counts), along);
}

Tensor pad(const Tensor& x, const std::vector<std::pair<Size, Size>>& pad_width,
           const std::string& mode, const std::optional<Operand>& value) {
  const int first = rank_of(x) - count(pad_width);
  if (first < 0) {
    fail<ArgumentError>("pad: {} has fewer than {} axes", type_of(x), count(pad_width));
  }
  Shape before(first);
  Shape after(first);
  for (const auto& [leading, trailing] : pad_width) {
    before.push_back(leading.formula());
    after.push_back(trailing.formula());
  }
  if (mode == "constant") {
    return pad(x, before, after, value ? full({}, *value, x.dtype()) : zeros({}, x.dtype()));
  }
  if (mode != "reflect" && mode != "replicate" && mode != "circular") {
    fail<ArgumentError>("pad: the mode is constant, reflect, replicate or circular, not {}",
                        quote(mode));
  }
  if (value) fail<ArgumentError>("pad: the mode {} takes no value", quote(mode));
  Tensor result = x;
  for (int axis = first; axis < rank_of(x); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    check_not_empty(x, axis, "pad");
    const auto source = [&](const Expr& position) {
      return fold_into_axis(position - before[axis], shape_of(x)[axis], mode);
    };
    result = remap_axis(result, axis, padded_size(x, axis, before[axis], after[axis]), source);
  }
  return result;
}

Tensor interpolate_nearest(const Tensor& x, const SizeList& size, bool align_corners) {
  const int first = rank_of(x) - count(size);
  if (first < 0) {
    fail<ArgumentError>("interpolate_nearest: {} has fewer than {} axes", type_of(x), count(size));
  }
  Tensor result = x;
  for (int axis = first; const Expr& to : checked_shape(size, "interpolate_nearest")) {
    check_not_empty(x, axis, "interpolate_nearest");
    const Expr& from = shape_of(x)[axis];
    const Expr gaps = maximum(to - 1, 1);
    result = remap_axis(result, axis++, to, [&](const Expr& position) {
      return align_corners ? floor_divide(position * (from - 1) * 2 + gaps, gaps * 2)
                           : floor_divide(position * from, to);
    });
  }
  return result;
}

}  // namespace plait
