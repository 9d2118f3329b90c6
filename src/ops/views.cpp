#include "ops/views.h"

#include <limits>
#include <utility>

#include "base/text.h"
#include "graph/assumptions.h"

namespace plait::ops {
namespace {

/// A kernel tests each element against every piece, so longer lists are joined as a tree.
constexpr int concat_fan_in = 8;

/// No size comes near this, so an end of a slice beyond it means "to the end".
constexpr int64_t far_away = int64_t{1} << 60;

std::optional<Expr> broadcast_sizes(const Expr& left, const Expr& right) {
  if (left == 1) return right;
  if (right == 1) return left;
  if (assume_equal(left, right)) return right.complexity() < left.complexity() ? right : left;
  if (assume_equal(left, 1)) return right;
  if (assume_equal(right, 1)) return left;
  return std::nullopt;
}

[[noreturn]] void fail_reshape(const Tensor& x, const Shape& shape, std::string_view why) {
  fail<ArgumentError>("reshape: cannot give {} the shape [{}]: {}", type_of(x), join(shape), why);
}

void infer_missing_size(const Tensor& x, Shape& shape) {
  const auto missing = std::ranges::find(shape, Expr(-1));
  if (missing == shape.end()) return;
  const Shape asked = shape;
  *missing = 1;
  if (contains(shape, -1)) fail_reshape(x, asked, "only one size may be -1");
  const Expr known = element_count(shape);
  if (known == 0) fail_reshape(x, asked, "-1 is ambiguous beside a size of 0");
  *missing = floor_divide(element_count(shape_of(x)), known);
}

/// Axes that keep their size at either end map straight through, which keeps the indices simple.
Indices reshape_indices(const Shape& from, const Shape& to) {
  const int shortest = std::min(count(from), count(to));
  int head = 0;
  while (head < shortest && from[head] == to[head]) ++head;
  int tail = 0;
  while (head + tail < shortest && from.rbegin()[tail] == to.rbegin()[tail]) ++tail;
  const Indices identity = identity_indices(to);
  const int to_end = count(to) - tail;
  const Expr position = flatten_index(part(identity, head, to_end), part(to, head, to_end));
  const Indices middle = unflatten_index(position, part(from, head, count(from) - tail));
  return joined(joined(part(identity, 0, head), middle), part(identity, to_end, count(to)));
}

/// Each clamp repeats the size inside the new one, so a chain of slices would grow exponentially.
/// Once a size is no longer simple, a guard says which side holds instead.
constexpr int64_t simple_size_limit = 6;

Expr at_least(const Expr& value, const Expr& lowest) {
  Expr clamped = maximum(value, lowest);
  if (clamped.complexity() <= simple_size_limit) return clamped;
  return assume_at_least(value, lowest) ? value : lowest;
}

Expr at_most(const Expr& value, const Expr& highest) {
  Expr clamped = minimum(value, highest);
  if (clamped.complexity() <= simple_size_limit) return clamped;
  return assume_at_least(highest, value) ? value : highest;
}

Expr clamp_slice_end(const Expr& end, const Expr& size, const Expr& lowest, const Expr& highest) {
  if (end.bounds().low >= far_away) return highest;
  if (end.bounds().high <= -far_away) return at_most(lowest, highest);
  return at_most(at_least(assume_at_least(end, 0) ? end : end + size, lowest), highest);
}

/// Gives the pieces exactly the same sizes on the other axes.
void align_pieces(Tensors& pieces, int axis) {
  const TensorType first = type_of(pieces[0]);
  for (Tensor& piece : pieces) {
    Shape shape = first.shape;
    bool fits = piece.dtype() == first.dtype && rank_of(piece) == count(shape);
    if (fits) shape[axis] = shape_of(piece)[axis];
    fits = fits && std::ranges::equal(shape, shape_of(piece), assume_equal);
    if (!fits) {
      fail<ArgumentError>("concat: {} and {} may differ only in the size of axis {}", first,
                          type_of(piece), axis);
    }
    piece = reindex(piece, shape, identity_indices(shape));
  }
}

}  // namespace

int normalize_axis(int64_t axis, int rank, std::string_view name) {
  if (axis < -rank || axis >= rank) {
    fail<ArgumentError>("{}: axis {} is out of range for rank {}", name, axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> normalize_axes(const Sizes& axes, int rank, std::string_view name) {
  std::vector<int> positions;
  for (const int64_t axis : axes) {
    const int position = normalize_axis(axis, rank, name);
    if (contains(positions, position)) {
      fail<ArgumentError>("{}: the axes [{}] repeat axis {}", name, join(axes), position);
    }
    positions.push_back(position);
  }
  return positions;
}

std::optional<Shape> broadcast_shapes(const Shape& left, const Shape& right) {
  Shape shape = joined(Shape(std::max(count(right) - count(left), 0), 1), left);
  for (int back = 0; back < count(right); ++back) {
    const std::optional<Expr> size = broadcast_sizes(shape.rbegin()[back], right.rbegin()[back]);
    if (!size) return std::nullopt;
    shape.rbegin()[back] = *size;
  }
  return shape;
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  const int added = count(shape) - rank_of(x);
  Indices indices;
  for (int axis = 0; axis < rank_of(x); ++axis) {
    const Expr& size = shape_of(x)[axis];
    if (added >= 0 && size != 1 && assume_equal(size, shape[axis + added])) {
      indices.push_back(Expr::index(axis + added, shape[axis + added]));
    } else if (added >= 0 && assume_equal(size, 1)) {
      indices.emplace_back(0);
    } else {
      fail<ArgumentError>("{} does not broadcast to [{}]", type_of(x), join(shape));
    }
  }
  return reindex(x, shape, indices);
}

Tensors broadcast_together(const Tensors& operands, std::string_view name) {
  Shape shape;
  for (const Tensor& operand : operands) {
    const std::optional<Shape> wider = broadcast_shapes(shape, shape_of(operand));
    if (!wider) {
      fail<ArgumentError>("{}: the shapes do not broadcast: {}", name,
                          join(map_each(operands, type_of), " and "));
    }
    shape = *wider;
  }
  return map_each(operands, [&](const Tensor& operand) { return broadcast_to(operand, shape); });
}

Tensor reshape(const Tensor& x, Shape shape) {
  check_rank(shape.size());
  const Shape asked = shape;
  for (const Expr& size : shape) {
    if (size != -1 && !assume_at_least(size, 0)) fail_reshape(x, asked, "a size is negative");
  }
  infer_missing_size(x, shape);
  if (!assume_equal(element_count(shape), element_count(shape_of(x)))) {
    fail_reshape(x, asked, "the numbers of elements differ");
  }
  return reindex(x, shape, reshape_indices(shape_of(x), shape));
}

Tensor permute(const Tensor& x, const Sizes& order) {
  if (count(order) != rank_of(x)) {
    fail<ArgumentError>("transpose: [{}] is no order of the axes of {}", join(order), type_of(x));
  }
  Shape shape;
  Indices indices(order.size());
  for (const int axis : normalize_axes(order, rank_of(x), "transpose")) {
    indices[axis] = Expr::index(count(shape), shape_of(x)[axis]);
    shape.push_back(shape_of(x)[axis]);
  }
  return reindex(x, shape, indices);
}

Tensor swap_axes(const Tensor& x, int64_t first, int64_t second) {
  Sizes order(rank_of(x));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[normalize_axis(first, rank_of(x), "transpose")],
            order[normalize_axis(second, rank_of(x), "transpose")]);
  return permute(x, order);
}

Tensor squeeze(const Tensor& x, const Sizes& axes) {
  const std::vector<int> dropped = normalize_axes(axes, rank_of(x), "squeeze");
  Shape shape;
  Indices indices(rank_of(x));
  for (int axis = 0; axis < rank_of(x); ++axis) {
    const Expr& size = shape_of(x)[axis];
    if (!contains(dropped, axis)) {
      indices[axis] = Expr::index(count(shape), size);
      shape.push_back(size);
    } else if (!assume_equal(size, 1)) {
      fail<ArgumentError>("squeeze: axis {} of {} does not have size 1", axis, type_of(x));
    }
  }
  return reindex(x, shape, indices);
}

Tensor unsqueeze(const Tensor& x, const Sizes& axes) {
  check_rank(rank_of(x) + axes.size());
  Shape shape(rank_of(x) + axes.size(), 1);
  const std::vector<int> added = normalize_axes(axes, count(shape), "unsqueeze");
  Indices indices;
  for (int axis = 0; axis < count(shape); ++axis) {
    if (contains(added, axis)) continue;
    shape[axis] = shape_of(x)[indices.size()];
    indices.push_back(Expr::index(axis, shape[axis]));
  }
  return reindex(x, shape, indices);
}

Tensor flip(const Tensor& x, int64_t axis) {
  const int position = normalize_axis(axis, rank_of(x), "flip");
  const Expr& size = shape_of(x)[position];
  return narrow(x, position, size - 1, size, -1);
}

Tensor tile(const Tensor& x, const Shape& repeats) {
  const auto is_count = [](const Expr& repeat) { return assume_at_least(repeat, 0); };
  if (count(repeats) != rank_of(x) || !std::ranges::all_of(repeats, is_count)) {
    fail<ArgumentError>("tile: [{}] is not a count for each axis of {}", join(repeats), type_of(x));
  }
  Shape shape;
  Indices indices;
  for (int axis = 0; axis < rank_of(x); ++axis) {
    shape.push_back(shape_of(x)[axis] * repeats[axis]);
    indices.push_back(modulo(Expr::index(axis, shape.back()), shape_of(x)[axis]));
  }
  return reindex(x, shape, indices);
}

Tensor narrow(const Tensor& x, int axis, const Expr& start, const Expr& size, int64_t step) {
  Shape shape = shape_of(x);
  shape[axis] = size;
  Indices indices = identity_indices(shape);
  indices[axis] = start + indices[axis] * step;
  return reindex(x, shape, indices);
}

Tensor slice(const Tensor& x, int64_t axis, const Expr& start, const Expr& stop, int64_t step) {
  if (step == 0) fail<ArgumentError>("slice: the step is 0");
  const int position = normalize_axis(axis, rank_of(x), "slice");
  const Expr& size = shape_of(x)[position];
  const bool is_forward = step > 0;
  const Expr first = clamp_slice_end(start, size, 0, is_forward ? size : size - 1);
  const Expr last =
      is_forward ? clamp_slice_end(stop, size, 0, size) : clamp_slice_end(stop, size, -1, size - 1);
  const Expr distance = at_least(is_forward ? last - first : first - last, 0);
  // A step that would overflow an offset takes one element at most.
  const int64_t stride = std::abs(std::max(step, -far_away));
  if (stride > std::numeric_limits<int32_t>::max() && assume_at_least(stride, distance)) {
    return narrow(x, position, first, at_most(distance, 1));
  }
  return narrow(x, position, first, ceil_divide(distance, stride), step);
}

Tensors split(const Tensor& x, int64_t axis, const Shape& sizes) {
  const int position = normalize_axis(axis, rank_of(x), "split");
  const auto is_size = [](const Expr& size) { return assume_at_least(size, 0); };
  if (!std::ranges::all_of(sizes, is_size) ||
      !assume_equal(std::accumulate(sizes.begin(), sizes.end(), Expr(0)), shape_of(x)[position])) {
    fail<ArgumentError>("split: the sizes [{}] do not make up axis {} of {}", join(sizes), position,
                        type_of(x));
  }
  Expr start = 0;
  return map_each(sizes, [&](const Expr& size) {
    return narrow(x, position, std::exchange(start, start + size), size);
  });
}

Tensor concat(Tensors pieces, int64_t axis) {
  if (pieces.empty()) fail<ArgumentError>("concat: there is nothing to join");
  const int position = normalize_axis(axis, rank_of(pieces[0]), "concat");
  align_pieces(pieces, position);
  Tensor first = pieces[0];
  std::erase_if(pieces, [&](const Tensor& piece) { return shape_of(piece)[position] == 0; });
  if (pieces.empty()) return first;
  while (pieces.size() > 1) {
    Tensors wider;
    for (int begin = 0; begin < count(pieces); begin += concat_fan_in) {
      const int end = std::min(begin + concat_fan_in, count(pieces));
      wider.push_back(concat_pieces(part(pieces, begin, end), position));
    }
    pieces = std::move(wider);
  }
  return pieces[0];
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Tensor& fill) {
  if (count(before) != rank_of(x) || count(after) != rank_of(x) || fill.dtype() != x.dtype()) {
    fail<ArgumentError>("pad: {} needs two counts for each axis and a fill of its own type",
                        type_of(x));
  }
  Shape shape;
  Indices indices;
  std::vector<Expr> conditions;
  for (int axis = 0; axis < rank_of(x); ++axis) {
    const Expr& size = shape_of(x)[axis];
    shape.push_back(before[axis] + size + after[axis]);
    if (!assume_at_least(shape.back(), 0)) {
      fail<ArgumentError>("pad: cannot crop axis {} of {} below size 0", axis, type_of(x));
    }
    indices.push_back(Expr::index(axis, shape.back()) - before[axis]);
    conditions.insert(conditions.end(), {indices.back(), size - 1 - indices.back()});
  }
  return reindex_or(x, shape, indices, conditions, reshape(fill, {}));
}

}  // namespace plait::ops
