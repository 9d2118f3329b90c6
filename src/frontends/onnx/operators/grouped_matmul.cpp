#include "frontends/onnx/operators/grouped_matmul.h"

#include "base/text.h"
#include "frontends/onnx/input_checks.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/loops.h"
#include "ops/core/views.h"
#include "ops/linalg/linear_algebra.h"
#include "plait/reductions.h"

// Rows that chose the same group are gathered into tiles, and each tile is one matrix product. So a
// group's weights are read once for a tile rather than for each row, and not at all if unchosen.

namespace plait::onnx {
namespace {

using namespace ops;

/// Enough rows to repay reading a matrix.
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
  /// As many as the worst choices would take.
  Expr number;
  /// Where each row lies when the tiles are laid end to end.
  Tensor slots;
};

}  // namespace

Results translate_grouped_matmul(Call& call) {
  const Tensor x = input_of_rank(call, 0, 2);
  const Tensor weights = input_of_rank(call, 1, 3);
  if (!is_float(x.dtype()) || weights.dtype() != x.dtype()) {
    fail<ArgumentError>("expected floats of one type: {} and {}", type_of(x), type_of(weights));
  }
  const bool is_transposed = call.flag("transB");
  const Expr& groups = shape_of(weights)[0];
  const Expr& width = shape_of(weights)[is_transposed ? 1 : 2];
  const Shape selections{shape_of(x)[0], shape_of(input_of_rank(call, 2, 2))[1]};
  const Tensor choices = without_wrapping(flatten(input_of_shape(call, 2, selections)), groups);

  const GroupTiles tiles(choices, groups);
  const Tensor rows = tiles.arranged(flatten(positions(selections, 0)));
  const Tensor owners = squeeze(narrow(tiles.arranged(choices), 1, 0, 1), 1);
  const auto multiply_tile = [&](const Tensor& tile, const Tensors& /*state*/) -> Tensors {
    // Transposed outside the loop, all the groups would be copied on each call.
    const Tensor matrix = computed_floats(take(weights, take(owners, tile, 0), 0));
    return {matmul(computed_floats(take(x, take(rows, tile, 0), 0)),
                   is_transposed ? matrix_transpose(matrix) : matrix)};
  };
  const Tensor products = repeat_rounds(tiles.number, {}, multiply_tile)[0];
  Tensor result = take(flatten(products, 0, 1), tiles.slots, 0);
  if (call.has_input(3)) {
    result += computed_floats(take(input_of_shape(call, 3, {groups, width}), choices, 0));
  }
  return reshape(cast(result, x.dtype()), joined(selections, {width}));
}

}  // namespace plait::onnx
