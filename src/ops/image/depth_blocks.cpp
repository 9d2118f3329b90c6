#include "base/text.h"
#include "graph/assumptions.h"
#include "graph/primitives.h"
#include "ops/image/image.h"
#include "plait/image.h"

namespace plait {

using namespace ops;

namespace {

int checked_channel_axis(const Tensor& x, int64_t side) {
  if (side < 1) fail<ArgumentError>("the side of a block must be positive, not {}", side);
  if (rank_of(x) >= 3) return rank_of(x) - 3;
  fail<ArgumentError>("expected [..., channels, height, width], got {}", type_of(x));
}

Expr exact_quotient(const Tensor& x, int axis, const Expr& divisor) {
  const Expr& size = shape_of(x)[axis];
  if (assume_equal(modulo(size, divisor), 0)) return floor_divide(size, divisor);
  fail<ArgumentError>("{} does not divide axis {} of {}", divisor, axis, type_of(x));
}

/// A channel of the image, and a row and column of its block, from the slowest to the fastest.
Indices in_block_order(BlockOrder order, const Expr& channel, const Expr& row, const Expr& column) {
  return order == BlockOrder::ChannelFirst ? Indices{channel, row, column}
                                           : Indices{row, column, channel};
}

}  // namespace

Tensor ops::depth_to_space(const Tensor& x, int64_t side, BlockOrder order) {
  const int axis = checked_channel_axis(x, side);
  const Shape& deep = shape_of(x);
  const Shape shape = joined(part(deep, 0, axis), {exact_quotient(x, axis, Expr(side) * side),
                                                   deep[axis + 1] * side, deep[axis + 2] * side});
  const Indices at = identity_indices(shape);
  const Expr& row = at[axis + 1];
  const Expr& column = at[axis + 2];
  const Expr channel =
      flatten_index(in_block_order(order, at[axis], modulo(row, side), modulo(column, side)),
                    in_block_order(order, shape[axis], side, side));
  return reindex(
      x, shape,
      joined(part(at, 0, axis), {channel, floor_divide(row, side), floor_divide(column, side)}));
}

Tensor ops::space_to_depth(const Tensor& x, int64_t side, BlockOrder order) {
  const int axis = checked_channel_axis(x, side);
  const Shape& wide = shape_of(x);
  const Shape shape =
      joined(part(wide, 0, axis), {wide[axis] * side * side, exact_quotient(x, axis + 1, side),
                                   exact_quotient(x, axis + 2, side)});
  const Indices at = identity_indices(shape);
  Indices parts = unflatten_index(at[axis], in_block_order(order, wide[axis], side, side));
  if (order == BlockOrder::ChannelLast) std::ranges::rotate(parts, parts.begin() + 2);
  return reindex(x, shape,
                 joined(part(at, 0, axis), {parts[0], at[axis + 1] * side + parts[1],
                                            at[axis + 2] * side + parts[2]}));
}

Tensor pixel_shuffle(const Tensor& x, int64_t factor) {
  return depth_to_space(x, factor, BlockOrder::ChannelFirst);
}

Tensor pixel_unshuffle(const Tensor& x, int64_t factor) {
  return space_to_depth(x, factor, BlockOrder::ChannelFirst);
}

}  // namespace plait
