#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"

// Rows that chose the same group are gathered into tiles, and each tile is one matrix product. So a
// group's weights are read once for a tile rather than for each row, and not at all if unchosen.

namespace plait::ops {
namespace {

constexpr std::string_view grouped_name = "grouped_matmul";

/// A tile of this many rows repays reading a matrix.
constexpr int64_t tallest_group_tile = 96;

struct GroupTiles {
  /// `choices` is a vector with the group of each row.
  GroupTiles(const Tensor& choices, const Expr& groups) {
    const Expr& rows = shape_of(choices)[0];
    // Each group's last tile may be nearly empty. At this height, that adds half to the work at
    // most.
    height = minimum(floor_divide(rows, maximum(groups, 1) * 2) + 1, tallest_group_tile);
    number = floor_divide(rows + minimum(groups, rows) * (height - 1), height);

    const Tensor is_member = cast(expand_dims(choices, 1) == positions({groups}, 0), DType::Int64);
    const Tensor earlier = cumulative_sum(is_member, 0) - 1;
    const Tensor room =
        floor_divide(sum(is_member, 0) + size_value(height - 1), size_value(height)) *
        size_value(height);
    const Tensor starts = cumulative_sum(room) - room;
    slots = squeeze(take_along_axis(earlier + starts, expand_dims(choices, 1), 1), 1);
  }

  /// [tiles, height], with each row's value in its slot and zeros elsewhere.
  Tensor arranged(const Tensor& values) const {
    return reshape(index_put(zeros({number * height}, values.dtype()), {slots}, values),
                   {number, height});
  }

  Expr height;
  /// The number of tiles that the worst choices would take.
  Expr number;
  /// Where each row lies when the tiles are laid end to end.
  Tensor slots;
};

}  // namespace

Tensor grouped_matmul(const Tensor& x, const Tensor& weights, const Tensor& choices,
                      const std::optional<Tensor>& bias, bool is_transposed) {
  if (!is_float(x.dtype()) || weights.dtype() != x.dtype() || rank_of(x) != 2 ||
      rank_of(weights) != 3 || rank_of(choices) != 2) {
    fail<ArgumentError>(
        "{}: expected rows and matrices of one float type, and a matrix of choices, got {}, {} and "
        "{}",
        grouped_name, type_of(x), type_of(weights), type_of(choices));
  }
  // Transposed outside the loop, all the groups would be copied on each call.
  const auto matrix_of = [&](const Tensor& group) {
    const Tensor matrix = take(weights, group, 0);
    return is_transposed ? matrix_transpose(matrix) : matrix;
  };
  return grouped_matmul(x, {shape_of(weights)[0], matrix_of}, choices, bias);
}

Tensor grouped_matmul(const Tensor& x, const GroupMatrices& weights, const Tensor& choices,
                      const std::optional<Tensor>& bias) {
  constexpr std::string_view name = grouped_name;
  const Expr& groups = weights.groups;
  const Shape selections{shape_of(x)[0], shape_of(choices)[1]};
  const Tensor chosen =
      without_wrapping(flatten(with_shape(choices, selections, name, "choices")), groups);

  const GroupTiles tiles(chosen, groups);
  const Tensor rows = tiles.arranged(flatten(positions(selections, 0)));
  const Tensor owners = squeeze(narrow(tiles.arranged(chosen), 1, 0, 1), 1);
  const auto multiply_tile = [&](const Tensor& tile, const Tensors& /*state*/) -> Tensors {
    return {matmul(widen(take(x, take(rows, tile, 0), 0)),
                   widen(weights.matrix_of(take(owners, tile, 0))))};
  };
  const Tensor products = repeat_rounds(tiles.number, {}, multiply_tile)[0];
  const Expr width = shape_of(products).back();
  Tensor result = take(flatten(products, 0, 1), tiles.slots, 0);
  if (bias) {
    check_floats(*bias, name);
    result += widen(take(with_shape(*bias, {groups, width}, name, "bias"), chosen, 0));
  }
  return reshape(cast(result, x.dtype()), joined(selections, {width}));
}

}  // namespace plait::ops
