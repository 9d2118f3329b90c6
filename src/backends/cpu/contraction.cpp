#include "backends/cpu/register_tile.h"
#include "backends/cpu/schedules.h"
#include "graph/traversal.h"
#include "kernel/elements.h"

// The contraction schedule. A task multiplies a block of rows by one panel of columns:
//
//   for each slice of the reduction        the panel's slice stays in the first-level cache
//     for each tile of rows                the block's rows stay in the second, for the next panel
//       multiply in registers, and add to the block's sums in scratch
//       after the last slice, run the epilogue on the tile and store it
//
// The left operand is read where it lies. The right one is packed: once and for all if it is a
// weight, and otherwise a slice at a time.

namespace plait::cpu {
namespace {

using namespace kernel;

/// More rows would not read the weights noticeably less often, and would leave fewer tasks.
constexpr int64_t block_row_limit = 256;

const Node& find_contraction(const Function& body) {
  const Nodes nodes = topological_order(body.outputs);
  return **std::ranges::find_if(nodes,
                                [](const Node* node) { return node->as<Contract>() != nullptr; });
}

class ContractionWriter : KernelWriter {
 public:
  ContractionWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        node_(find_contraction(body_)),
        accumulator_(node_.as<Contract>()->accumulator),
        is_packed_(node_.as<Contract>()->panel_width > 0),
        tile_(TileShape::of(target, accumulator_)),
        depth_(shape_of(node_.inputs[0]).back()),
        columns_(node_.types[0].shape.back()),
        step_(space_.variable(depth_)),
        column_(space_.variable(columns_)),
        panel_(space_.variable(ceil_divide(columns_, tile_.width))) {
    name_axes();
    choose_blocks();
  }

  ScheduledKernel write() {
    sums_ = reserve_scratch(accumulator_, block_rows_ * tile_.width);
    if (!is_packed_) packed_slice_ = reserve_scratch(accumulator_, slice_depth_ * tile_.width);
    const Expr block = space_.variable(ceil_divide(rows_, block_rows_));
    for_each_task(joined(batch_, {block, panel_}), [&] {
      first_row_ = space_.value(block * block_rows_);
      row_count_ = rows_.constant() && block.constant()
                       ? space_.value(rows_)
                       : at_most(space_.value(rows_) - first_row_, space_.value(block_rows_));
      // An empty reduction still takes one slice, to store its zeros.
      builder_.loop(builder_.integer(0), at_least(space_.value(depth_), 1), slice_depth_,
                    [&](Value begin) { write_slice(begin); });
    });
    return finish(element_count(node_.types[0].shape) * depth_ * 2);
  }

 private:
  /// Batch axes that the right operand does not have are just more rows.
  void name_axes() {
    const Shape& shape = node_.types[0].shape;
    const int row_axis = count(shape) - 2;
    Shape row_shape;
    for (int axis = 0; axis <= row_axis; ++axis) {
      const bool is_row = axis == row_axis || shape_of(node_.inputs[1])[axis] == 1;
      row_shape.push_back(is_row ? shape[axis] : 1);
      if (axis < row_axis) batch_.push_back(is_row ? 0 : space_.variable(shape[axis]));
    }
    rows_ = element_count(row_shape);
    row_ = space_.variable(rows_);
    leading_ = unflatten_index(row_, row_shape);
    for (int axis = 0; axis < row_axis; ++axis) leading_[axis] = leading_[axis] + batch_[axis];
  }

  /// Both are evened out, so that no short remainder runs at a loss.
  void choose_blocks() {
    const int64_t element_bytes = byte_width(accumulator_);
    slice_depth_ = target_.level1_bytes * 3 / 4 / (tile_.width * element_bytes);
    if (depth_.constant() && depth_.offset() > 0) {
      slice_depth_ = ceil_divide(depth_, ceil_divide(depth_, slice_depth_)).offset();
    }
    slice_depth_ = align_up(slice_depth_, tile_unrolling);
    const int64_t row_bytes = std::max(depth_.constant().value_or(0), slice_depth_) * element_bytes;
    const int64_t fitting = std::min(target_.level2_bytes / 2 / row_bytes, block_row_limit);
    const int64_t most_tiles = std::max<int64_t>(fitting / tile_.rows, 4);
    const Expr tiles = maximum(ceil_divide(rows_, tile_.rows), 1);
    block_rows_ = ceil_divide(tiles, maximum(ceil_divide(tiles, most_tiles), 1)) * tile_.rows;
  }

  void write_slice(Value begin) {
    const Value depth = space_.value(depth_);
    const Value end = at_most(begin + slice_depth_, depth);
    if (!is_packed_) pack_slice(begin, end);
    for_each_tile(
        tile_, row_count_, [&](Value first, int height) { multiply(first, height, begin, end); },
        [&](Value first, Value height) {
          builder_.when(end >= depth, [&] {
            builder_.loop(first, first + height, 1, [&](Value row) { write_epilogue(row); });
          });
        });
  }

  void for_panel_columns(const IndexSpace::Body& body) {
    space_.for_one_vector(column_, space_.value(panel_ * tile_.width), tile_.width, body);
  }

  void pack_slice(Value begin, Value end) {
    for_panel_columns([&] {
      builder_.loop(begin, end, 1, [&](Value step) {
        space_.bind(step_, step);
        const Value row = evaluator_.element(node_.inputs[1], joined(batch_, {step_, column_}));
        builder_.store({packed_slice_, (step - begin) * tile_.width}, broadcast(row, tile_.width));
      });
    });
  }

  Value panel_offset() {
    const Indices start = joined(batch_, {panel_, 0, 0});
    return space_.value(flatten_index(start, shape_of(node_.inputs[1])));
  }

  Value right_row(Value step, Value begin) {
    if (!is_packed_) {
      return builder_.reload({accumulator_, tile_.width},
                             {packed_slice_, (step - begin) * tile_.width});
    }
    const DType dtype = node_.inputs[1].dtype();
    const Address address{evaluator_.pointer(node_.inputs[1]), panel_offset() + step * tile_.width};
    return from_memory(builder_.load({memory_type(dtype), tile_.width}, address), dtype);
  }

  /// Weights come from main memory. The slice after this one lies right behind it, and the tiles
  /// share out fetching it, so that the memory bus is busy for as long as the multipliers are.
  std::function<void(Value)> prefetch_next_slice(Value first, Value begin, Value end) {
    const int row_bytes = tile_.width * byte_width(node_.inputs[1].dtype());
    const Value slice_end = panel_offset() * byte_width(node_.inputs[1].dtype()) + end * row_bytes;
    const Value tiles = (row_count_ + (tile_.rows - 1)) / tile_.rows;
    const Value step_bytes = (tiles + (row_bytes - 1)) / at_least(tiles, 1);
    const Value tile = (first + (tile_.rows - 1)) / tile_.rows;
    const Value start = slice_end + (tile * (end - begin) - begin) * step_bytes;
    const int lines =
        std::max(row_bytes * tile_unrolling / 2 / static_cast<int>(buffer_alignment), 1);
    return [=, this](Value step) {
      for (int line = 0; line < lines; ++line) {
        builder_.prefetch(evaluator_.pointer(node_.inputs[1]),
                          start + step * step_bytes + line * buffer_alignment);
      }
    };
  }

  void multiply(Value first, int height, Value begin, Value end) {
    const Type type{accumulator_, tile_.width};
    const auto left = [&](int row, Value step) {
      space_.bind(row_, first_row_ + first + row);
      space_.bind(step_, step);
      return evaluator_.element(node_.inputs[0], joined(leading_, {step_}));
    };
    const Values products =
        multiply_tile(Values(height, builder_.splat(0, type)),
                      {begin, end, modulo(depth_, tile_unrolling) == 0, left,
                       [&](Value step) { return right_row(step, begin); },
                       is_packed_ ? prefetch_next_slice(first, begin, end) : nullptr});
    for (const bool is_first_slice : {true, false}) {
      builder_.when(is_first_slice ? equal(begin, 0) : begin > 0, [&] {
        for (int row = 0; row < height; ++row) {
          const Address sum{sums_, (first + row) * tile_.width};
          builder_.store(
              sum, is_first_slice ? products[row] : builder_.reload(type, sum) + products[row]);
        }
      });
    }
  }

  /// Any reshapes in the epilogue keep the order of the elements, so position maps to position.
  void write_epilogue(Value row) {
    const Shape& shape = node_.types[0].shape;
    const Shape& result_shape = shape_of(body_.outputs[0]);
    Indices at = joined(leading_, {column_});
    if (result_shape != shape) at = unflatten_index(flatten_index(at, shape), result_shape);
    space_.bind(row_, first_row_ + row);
    const Value sum = builder_.reload({accumulator_, tile_.width}, {sums_, row * tile_.width});
    evaluator_.supply(node_.result(), apply_map(MapOp::Cast, {sum}, node_.types[0].dtype));
    for_panel_columns([&] { evaluator_.store_result(0, at); });
  }

  const Node& node_;
  const DType accumulator_;
  const bool is_packed_;
  const TileShape tile_;
  const Expr depth_;
  const Expr columns_;
  Expr rows_;
  int64_t slice_depth_ = 0;
  Expr block_rows_;

  // Index variables. `leading_` is the position on all axes of the result but the last.
  const Expr step_;
  const Expr column_;
  const Expr panel_;
  Expr row_;
  Indices batch_;
  Indices leading_;

  Value sums_;
  Value packed_slice_;
  Value first_row_;
  Value row_count_;
};

}  // namespace

ScheduledKernel schedule_contraction(const Request& request, const Target& target) {
  return ContractionWriter(request, target).write();
}

}  // namespace plait::cpu
