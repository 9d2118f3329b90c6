#include <limits>
#include <utility>

#include "ops/core/core.h"

// Operators that change a tensor's shape or the order of its axes, and slices.

namespace plait {

using namespace ops;

namespace {

/// No size comes near this, so an end of a slice beyond it means "to the end".
constexpr int64_t far_away = int64_t{1} << 60;

/// A size that cannot pass 1, such as that of x[-1:], is likelier to be 1 than to equal one that
/// can.
bool plainly_stretches(const Expr& size, const Expr& other) {
  return size == 1 || (size.bounds().high == 1 && other.bounds().high > 1 && assume_equal(size, 1));
}

std::optional<Expr> broadcast_sizes(const Expr& left, const Expr& right) {
  if (plainly_stretches(left, right)) return right;
  if (plainly_stretches(right, left)) return left;
  if (assume_equal(left, right)) return right.complexity() < left.complexity() ? right : left;
  if (assume_equal(left, 1)) return right;
  if (assume_equal(right, 1)) return left;
  return std::nullopt;
}

[[noreturn]] void fail_reshape(const Tensor& x, const Shape& shape, std::string_view why) {
  fail<ArgumentError>("reshape: cannot give {} the shape [{}]: {}", type_of(x), join(shape), why);
}

Shape with_missing_size(const Tensor& x, const Shape& asked) {
  Shape shape = asked;
  const auto missing = std::ranges::find(shape, Expr(-1));
  if (missing == shape.end()) return shape;
  *missing = 1;
  if (contains(shape, -1)) fail_reshape(x, asked, "only one size may be -1");
  const Expr known = element_count(shape);
  if (known == 0) fail_reshape(x, asked, "-1 is ambiguous beside a size of 0");
  *missing = floor_divide(element_count(shape_of(x)), known);
  return shape;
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

/// With a positive step, the last k elements are found from the end, so that their number is
/// min(k, size), whose bound is plain.
Expr clamp_slice_start(const Expr& start, const Expr& size) {
  const bool is_tail = start.constant() && start.offset() < 0 && start.offset() > -far_away;
  return is_tail ? size - at_most(-start, size) : clamp_slice_end(start, size, 0, size);
}

/// The positions from `first`, which is clamped already, towards `stop`.
Span span_from(const Expr& first, const Expr& size, const Expr& stop, int64_t step) {
  if (step == 0) fail<ArgumentError>("slice: the step is 0");
  const Expr distance = at_least(step > 0 ? clamp_slice_end(stop, size, 0, size) - first
                                          : first - clamp_slice_end(stop, size, -1, size - 1),
                                 0);
  // A step that would overflow an offset takes one element at most.
  const int64_t stride = std::abs(std::max(step, -far_away));
  if (stride > std::numeric_limits<int32_t>::max() && assume_at_least(stride, distance)) {
    return {first, at_most(distance, 1)};
  }
  return {first, ceil_divide(distance, stride), step};
}

}  // namespace

int ops::normalize_axis(int64_t axis, int rank, std::string_view name) {
  if (axis < -rank || axis >= rank) {
    fail<AxisError>("{}: axis {} is out of range for rank {}", name, axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> ops::normalize_axes(const Sizes& axes, int rank, std::string_view name) {
  std::vector<int> found;
  for (const int64_t axis : axes) {
    const int position = normalize_axis(axis, rank, name);
    if (contains(found, position)) {
      fail<ArgumentError>("{}: the axes [{}] repeat axis {}", name, join(axes), position);
    }
    found.push_back(position);
  }
  return found;
}

bool ops::is_valid_size(const Expr& size) {
  return Assumptions::is_active() ? assume_at_least(size, 0) : size.bounds().high >= 0;
}

Sizes ops::listed_axes(const Axes& axes, int rank) {
  const std::vector<int> every = sequence(0, rank);
  return axes.listed().value_or(Sizes(every.begin(), every.end()));
}

std::optional<Shape> ops::broadcast_shapes(const Shape& left, const Shape& right) {
  Shape shape = joined(Shape(std::max(count(right) - count(left), 0), 1), left);
  for (int back = 0; back < count(right); ++back) {
    const std::optional<Expr> size = broadcast_sizes(shape.rbegin()[back], right.rbegin()[back]);
    if (!size) return std::nullopt;
    shape.rbegin()[back] = *size;
  }
  return shape;
}

std::optional<Indices> ops::broadcast_indices(const Shape& from, const Shape& to) {
  const int added = count(to) - count(from);
  if (added < 0) return std::nullopt;
  Indices indices;
  for (int axis = 0; axis < count(from); ++axis) {
    const Expr& size = to[axis + added];
    if (!plainly_stretches(from[axis], size) && assume_equal(from[axis], size)) {
      indices.push_back(Expr::index(axis + added, size));
    } else if (assume_equal(from[axis], 1)) {
      indices.emplace_back(0);
    } else {
      return std::nullopt;
    }
  }
  return indices;
}

Tensor ops::broadcast_operand(const Tensor& x, const Shape& shape, std::string_view name) {
  if (shape_of(x) == shape) return x;
  const std::optional<Indices> indices = broadcast_indices(shape_of(x), shape);
  if (!indices) {
    fail<ArgumentError>("{}: {} does not broadcast to [{}]", name, type_of(x), join(shape));
  }
  return reindex(x, shape, *indices);
}

Tensors ops::broadcast_together(const Tensors& operands, std::string_view name) {
  Shape shape;
  for (const Tensor& operand : operands) {
    const std::optional<Shape> wider = broadcast_shapes(shape, shape_of(operand));
    if (!wider) {
      fail<ArgumentError>("{}: the shapes do not broadcast: {}", name,
                          join(map_each(operands, type_of), " and "));
    }
    shape = *wider;
  }
  return map_each(operands, [&](const Tensor& x) { return broadcast_operand(x, shape, name); });
}

Tensor ops::permute(const Tensor& x, const Sizes& order) {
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

Span ops::resolve_slice(const Expr& size, const std::optional<Expr>& start,
                        const std::optional<Expr>& stop, int64_t step) {
  if (step > 0) {
    const Expr first = start ? clamp_slice_start(*start, size) : 0;
    return span_from(first, size, stop.value_or(far_away), step);
  }
  const Expr first = start ? clamp_slice_end(*start, size, -1, size - 1) : size - 1;
  return span_from(first, size, stop.value_or(-far_away), step);
}

Tensor ops::narrow(const Tensor& x, int axis, const Expr& start, const Expr& size, int64_t step) {
  Shape shape = shape_of(x);
  shape[axis] = size;
  Indices indices = identity_indices(shape);
  indices[axis] = start + indices[axis] * step;
  return reindex(x, shape, indices);
}

Tensor ops::slice(const Tensor& x, int64_t axis, const Expr& start, const Expr& stop,
                  int64_t step) {
  const int along = normalize_axis(axis, rank_of(x), "slice");
  const Expr& size = shape_of(x)[along];
  const Expr first =
      step > 0 ? clamp_slice_start(start, size) : clamp_slice_end(start, size, 0, size - 1);
  const Span span = span_from(first, size, stop, step);
  return narrow(x, along, span.start, span.size, span.step);
}

Tensor reshape(const Tensor& x, const SizeList& shape) {
  check_rank(shape.size());
  const Shape asked = to_formulas(shape);
  for (const Expr& size : asked) {
    if (size != -1 && !is_valid_size(size)) fail_reshape(x, asked, "a size is negative");
  }
  const Shape result = with_missing_size(x, asked);
  if (!assume_equal(element_count(result), element_count(shape_of(x)))) {
    fail_reshape(x, asked, "the numbers of elements differ");
  }
  return reindex(x, result, reshape_indices(shape_of(x), result));
}

Tensor flatten(const Tensor& x, int64_t start_axis, int64_t end_axis) {
  const Shape shape = rank_of(x) == 0 ? Shape{1} : shape_of(x);
  const int begin = normalize_axis(start_axis, count(shape), "flatten");
  const int end = normalize_axis(end_axis, count(shape), "flatten") + 1;
  if (end <= begin) {
    fail<ArgumentError>("flatten: axis {} comes after axis {}", start_axis, end_axis);
  }
  const Shape head = joined(part(shape, 0, begin), {element_count(part(shape, begin, end))});
  return reshape(x, joined(head, part(shape, end)));
}

Tensor expand_dims(const Tensor& x, const Axes& axis) {
  if (!axis.listed()) fail<ArgumentError>("expand_dims: no axis is given");
  const Sizes axes = listed_axes(axis, 0);
  check_rank(rank_of(x) + axes.size());
  Shape shape(rank_of(x) + axes.size(), 1);
  const std::vector<int> added = normalize_axes(axes, count(shape), "expand_dims");
  Indices indices;
  for (int position = 0; position < count(shape); ++position) {
    if (contains(added, position)) continue;
    shape[position] = shape_of(x)[indices.size()];
    indices.push_back(Expr::index(position, shape[position]));
  }
  return reindex(x, shape, indices);
}

Tensor squeeze(const Tensor& x, const Axes& axis) {
  const std::vector<int> dropped =
      normalize_axes(listed_axes(axis, rank_of(x)), rank_of(x), "squeeze");
  Shape shape;
  Indices indices(rank_of(x));
  for (int position = 0; position < rank_of(x); ++position) {
    const Expr& size = shape_of(x)[position];
    const bool stays = axis.listed() ? !contains(dropped, position)
                                     : assume_at_least(size, 2) || !assume_equal(size, 1);
    if (stays) {
      indices[position] = Expr::index(count(shape), size);
      shape.push_back(size);
    } else if (!assume_equal(size, 1)) {
      fail<ArgumentError>("squeeze: axis {} of {} does not have size 1", position, type_of(x));
    }
  }
  return reindex(x, shape, indices);
}

Tensor permute_dims(const Tensor& x, const Axes& axes) {
  Sizes order = listed_axes(axes, rank_of(x));
  if (!axes.listed()) std::ranges::reverse(order);
  return permute(x, order);
}

Tensor matrix_transpose(const Tensor& x) {
  if (rank_of(x) < 2) {
    fail<ArgumentError>("matrix_transpose: expected matrices, got {}", type_of(x));
  }
  return swapaxes(x, -1, -2);
}

Tensor swapaxes(const Tensor& x, int64_t axis1, int64_t axis2) {
  Sizes order = listed_axes({}, rank_of(x));
  std::swap(order[normalize_axis(axis1, rank_of(x), "swapaxes")],
            order[normalize_axis(axis2, rank_of(x), "swapaxes")]);
  return permute(x, order);
}

Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination) {
  const int rank = rank_of(x);
  const std::vector<int> from = normalize_axes(listed_axes(source, rank), rank, "moveaxis");
  const std::vector<int> to = normalize_axes(listed_axes(destination, rank), rank, "moveaxis");
  if (from.size() != to.size()) {
    fail<ArgumentError>("moveaxis: cannot move the axes [{}] to [{}]", join(from), join(to));
  }
  Sizes order(rank, -1);
  for (int n = 0; n < count(from); ++n) order[to[n]] = from[n];
  for (int axis = 0; axis < rank; ++axis) {
    if (!contains(from, axis)) *std::ranges::find(order, -1) = axis;
  }
  return permute(x, order);
}

Tensor broadcast_to(const Tensor& x, const SizeList& shape) {
  return broadcast_operand(x, checked_shape(shape, "broadcast_to"), "broadcast_to");
}

Tensors broadcast_arrays(const Tensors& arrays) {
  return broadcast_together(arrays, "broadcast_arrays");
}

SizeList broadcast_shapes(const std::vector<SizeList>& shapes) {
  Shape common;
  for (const SizeList& shape : shapes) {
    const auto wider = broadcast_shapes(common, checked_shape(shape, "broadcast_shapes"));
    if (!wider) {
      fail<ArgumentError>("broadcast_shapes: [{}] and [{}] do not broadcast", join(common),
                          join(shape));
    }
    common = *wider;
  }
  return common;
}

Tensor flip(const Tensor& x, const Axes& axis) {
  const Shape& shape = shape_of(x);
  Indices indices = identity_indices(shape);
  for (const int along : normalize_axes(listed_axes(axis, count(shape)), count(shape), "flip")) {
    indices[along] = shape[along] - 1 - indices[along];
  }
  return reindex(x, shape, indices);
}

Tensor diagonal(const Tensor& x, int64_t offset, int64_t axis1, int64_t axis2) {
  const std::vector<int> axes = normalize_axes({axis1, axis2}, rank_of(x), "diagonal");
  const Shape& from = shape_of(x);
  Shape shape;
  Indices indices(from.size());
  for (int axis = 0; axis < count(from); ++axis) {
    if (contains(axes, axis)) continue;
    indices[axis] = Expr::index(count(shape), from[axis]);
    shape.push_back(from[axis]);
  }
  const Expr row = maximum(-Expr(offset), 0);
  const Expr column = maximum(Expr(offset), 0);
  const Expr length = maximum(minimum(from[axes[0]] - row, from[axes[1]] - column), 0);
  indices[axes[0]] = row + Expr::index(count(shape), length);
  indices[axes[1]] = column + Expr::index(count(shape), length);
  return reindex(x, joined(shape, {length}), indices);
}

}  // namespace plait
