#include "base/text.h"
#include "frontends/onnx/operators.h"
#include "ops/core/views.h"

// DepthToSpace and SpaceToDepth, which trade channels for square blocks of pixels.

namespace plait::onnx {
namespace {

using namespace ops;

/// How the channels of the deep form hold the square blocks of the wide one.
struct DepthBlocks {
  explicit DepthBlocks(Call& call)
      : side(call.required<int64_t>("blocksize")),
        is_channel_first(call.choice("mode", {"DCR", "CRD"}) == "CRD") {
    if (rank_of(call.input(0)) != 4) {
      fail<ArgumentError>("expected [batch, channels, height, width], got {}",
                          type_of(call.input(0)));
    }
    if (side < 1) fail<ArgumentError>("blocksize must be positive, not {}", side);
  }

  static Expr quotient(const Tensor& x, int axis, const Expr& divisor) {
    const Expr& size = shape_of(x)[axis];
    if (assume_equal(modulo(size, divisor), 0)) return floor_divide(size, divisor);
    fail<ArgumentError>("{} does not divide axis {} of {}", divisor, axis, type_of(x));
  }

  /// A channel of the wide form, and a row and column of its block, in the deep form's order.
  Indices in_order(const Expr& channel, const Expr& row, const Expr& column) const {
    return is_channel_first ? Indices{channel, row, column} : Indices{row, column, channel};
  }

  int64_t side;
  bool is_channel_first;
};

Results translate_depth_to_space(Call& call) {
  const Tensor& x = call.input(0);
  const DepthBlocks blocks(call);
  const Expr side = blocks.side;
  const Shape& deep = shape_of(x);
  const Shape shape{deep[0], DepthBlocks::quotient(x, 1, side * side), deep[2] * side,
                    deep[3] * side};
  const Indices at = identity_indices(shape);
  const Expr channel =
      flatten_index(blocks.in_order(at[1], modulo(at[2], side), modulo(at[3], side)),
                    blocks.in_order(shape[1], side, side));
  return reindex(x, shape, {at[0], channel, floor_divide(at[2], side), floor_divide(at[3], side)});
}

Results translate_space_to_depth(Call& call) {
  const Tensor& x = call.input(0);
  const DepthBlocks blocks(call);
  const Expr side = blocks.side;
  const Shape& wide = shape_of(x);
  const Shape shape{wide[0], wide[1] * side * side, DepthBlocks::quotient(x, 2, side),
                    DepthBlocks::quotient(x, 3, side)};
  const Indices at = identity_indices(shape);
  Indices parts = unflatten_index(at[1], blocks.in_order(wide[1], side, side));
  if (!blocks.is_channel_first) std::ranges::rotate(parts, parts.begin() + 2);
  return reindex(x, shape, {at[0], parts[0], at[2] * side + parts[1], at[3] * side + parts[2]});
}

}  // namespace

OperatorTable depth_block_operators() {
  return {
      {"DepthToSpace", translate_depth_to_space},
      {"SpaceToDepth", translate_space_to_depth},
  };
}

}  // namespace plait::onnx
