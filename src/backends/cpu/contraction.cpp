#include "backends/cpu/packing.h"
#include "backends/cpu/register_tile.h"
#include "backends/cpu/schedules.h"
#include "graph/primitives.h"
#include "graph/rows.h"
#include "graph/traversal.h"
#include "kernel/elements.h"

// The contraction schedule. A task multiplies a block of rows by a block of columns:
//
//   for each slice of the reduction     pack the slice of the columns, in panels as wide as a tile
//     for each strip of rows            pack it, unless its rows are plainly contiguous
//       for each tile of rows
//         for each panel                multiply in registers, and add to the sums in scratch
//         after the last slice, run the epilogue on the tile's rows and store them
//
// Weights are packed once and for all. They come from main memory, so a block of them is a single
// panel, whose slice stays in the first-level cache while the next is fetched. Otherwise a block
// is as wide as repays the packing, and stays in the second.

namespace plait::cpu {
namespace {

using namespace kernel;

/// A longer side would not read the operands noticeably less often, and would leave fewer tasks.
constexpr int64_t block_side_limit = 256;
/// A multiple of every tile height and of the lanes of every register, and of a cache line's.
constexpr int strip_rows = 48;

const Node& find_contraction(const Function& body) {
  const Nodes nodes = topological_order(body.outputs);
  return **std::ranges::find_if(nodes,
                                [](const Node* node) { return node->as<Contract>() != nullptr; });
}

/// The size of equal pieces of at most `most`, so that no short remainder runs at a loss.
Expr even_share(const Expr& total, int64_t most, int64_t multiple) {
  const Expr units = maximum(ceil_divide(total, multiple), 1);
  const Expr pieces = maximum(ceil_divide(units, std::max<int64_t>(most / multiple, 1)), 1);
  return ceil_divide(units, pieces) * multiple;
}

class ContractionWriter : KernelWriter {
 public:
  ContractionWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        node_(find_contraction(body_)),
        accumulator_(node_.as<Contract>()->accumulator),
        is_prepacked_(node_.as<Contract>()->panel_width > 0),
        tile_(TileShape::of(target, accumulator_)),
        depth_(shape_of(node_.inputs[0]).back()),
        columns_(node_.types[0].shape.back()),
        step_(space_.variable(depth_)),
        column_(space_.variable(columns_)) {
    name_axes();
    packs_left_ = !is_left_plain();
    if (streams_weights()) {
      choose_streaming_blocks();
    } else {
      choose_packing_blocks();
    }
  }

  ScheduledKernel write() {
    reserve_buffers();
    const Expr row_block = space_.variable(ceil_divide(rows_, block_rows_));
    const Expr column_block = space_.variable(ceil_divide(columns_, block_columns_));
    for_each_task(joined(batch_, {row_block, column_block}), [&] {
      task_rows_ = stretch(row_, row_block, block_rows_, rows_);
      task_columns_ = stretch(column_, column_block, block_columns_, columns_);
      const Value depth = space_.value(depth_);
      // An empty reduction still takes one slice, to store its zeros.
      builder_.loop(builder_.integer(0), at_least(depth, 1), slice_depth_, [&](Value begin) {
        slice_ = {step_, begin, at_most(depth - begin, slice_depth_)};
        write_slice();
      });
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

  Indices left_indices() const { return joined(leading_, {step_}); }

  /// Whether each row of the left operand lies in memory as it is to be multiplied.
  bool is_left_plain() const {
    Tensor source = node_.inputs[0];
    while (as_view(source) != nullptr) source = input_of(source);
    if (as<Input>(source) == nullptr || (source.dtype() != accumulator_ && !is_prepacked_)) {
      return false;
    }
    const Expr offset = evaluator_.reads(node_.inputs[0], left_indices())[0].offset;
    return step_.constant() || stride_of(offset, step_.atom()->id) == 1;
  }

  bool streams_weights() const { return is_prepacked_ && !packs_left_; }

  void choose_slices(int64_t deepest, int multiple) {
    slice_depth_ = even_share(depth_.constant().value_or(deepest), deepest, multiple).offset();
  }

  void choose_streaming_blocks() {
    const int64_t element_bytes = byte_width(accumulator_);
    choose_slices(target_.level1_bytes * 3 / 4 / (tile_.width * element_bytes), tile_unrolling);
    const int64_t row_bytes = std::max(depth_.constant().value_or(0), slice_depth_) * element_bytes;
    const int64_t fitting = std::min(target_.level2_bytes / 2 / row_bytes, block_side_limit);
    block_rows_ = even_share(rows_, std::max(fitting, int64_t{4} * tile_.rows), tile_.rows);
    block_columns_ = tile_.width;
  }

  /// Each operand is packed once for each block along the other's side. So blocks are as large as
  /// the cache allows, and give way only while there are too few of them to share out.
  void choose_packing_blocks() {
    const int64_t element_bytes = byte_width(accumulator_);
    choose_slices(std::min(target_.level1_bytes / 32 / element_bytes, block_side_limit),
                  tile_.width);
    const int64_t fitting =
        target_.level2_bytes / (packs_left_ ? 2 : 4) / (slice_depth_ * element_bytes);
    int64_t rows = block_side_limit;
    int64_t columns = std::min(fitting, block_side_limit);
    const auto pieces = [](const Expr& extent, int64_t size) {
      return std::min((extent.constant().value_or(block_side_limit) + size - 1) / size,
                      block_side_limit);
    };
    const int64_t matrices = pieces(element_count(extents_of(batch_)), 1);
    for (const int64_t wanted : {6, 6, 4, 4}) {
      if (matrices * pieces(rows_, rows) * pieces(columns_, columns) >= wanted) break;
      if (std::max(rows, columns) > block_side_limit / 4) (columns >= rows ? columns : rows) /= 2;
    }
    block_rows_ = even_share(rows_, rows, target_.lanes(accumulator_));
    block_columns_ = even_share(columns_, columns, tile_.width);
  }

  bool has_one_slice() const { return depth_.bounds().high <= slice_depth_; }
  /// Both are a little longer than they need be, so that they do not compete for sets of the cache.
  int64_t panel_rows() const { return slice_depth_ + 1; }
  int64_t strip_stride() const { return align_up(slice_depth_, tile_.width) + tile_.width; }

  void reserve_buffers() {
    sums_ = reserve_scratch(accumulator_,
                            (has_one_slice() ? tile_.rows : block_rows_) * block_columns_);
    if (!is_prepacked_) panels_ = reserve_scratch(accumulator_, panel_rows() * block_columns_);
    if (packs_left_) strip_ = reserve_scratch(accumulator_, strip_rows * strip_stride());
  }

  Stretch stretch(const Expr& variable, const Expr& block, const Expr& size, const Expr& extent) {
    const Value first = space_.value(block * size);
    if (modulo(extent, size) == 0) return {variable, first, space_.value(size)};
    return {variable, first, at_most(space_.value(extent) - first, space_.value(size))};
  }

  void pack(const Patch& patch, const Placing& place) {
    cpu::pack(space_, evaluator_, patch, target_.lanes(accumulator_), tile_.width, place);
  }

  void write_slice() {
    if (!is_prepacked_) {
      pack({node_.inputs[1], joined(batch_, {step_, column_}), slice_, task_columns_},
           [&](Value step, Value column) -> Address {
             const Value panel = (column & -tile_.width) * panel_rows();
             return {panels_, panel + (column & (tile_.width - 1)) + step * tile_.width};
           });
    }
    if (!packs_left_) return write_strip(builder_.integer(0), task_rows_.count);
    builder_.loop(builder_.integer(0), task_rows_.count, strip_rows, [&](Value start) {
      const Stretch rows{row_, task_rows_.first + start,
                         at_most(task_rows_.count - start, strip_rows)};
      pack({node_.inputs[0], left_indices(), rows, slice_},
           [&](Value row, Value step) -> Address { return {strip_, row * strip_stride() + step}; });
      write_strip(start, rows.count);
    });
  }

  /// `body` gets the panel's first column, counted from the block's.
  void for_each_panel(const std::function<void(Value)>& body) {
    if (block_columns_ == tile_.width) return body(builder_.integer(0));
    builder_.loop(builder_.integer(0), task_columns_.count, tile_.width, body);
  }

  /// A tile's first row, counted from the strip's and from the block's.
  struct Tile {
    Value in_strip;
    Value in_block;
  };

  void write_strip(Value start, Value rows) {
    const auto multiply_tile_rows = [&](Value first, int height) {
      for_each_panel([&](Value panel) {
        const Tile tile{first, start + first};
        if (!streams_weights()) {
          prefetch_operands(tile, panel);
          prefetch_epilogue(tile, height, panel);
        }
        multiply(tile, height, panel);
      });
    };
    for_each_tile(tile_, rows, multiply_tile_rows, [&](Value first, Value height) {
      builder_.when(is_last_slice(), [&] {
        builder_.loop(height, [&](Value row) { write_epilogue({first, start + first}, row); });
      });
    });
  }

  Value is_last_slice() { return slice_.first + slice_.count >= space_.value(depth_); }

  /// Each product of a tile and a panel fetches its share of the next strip and of the next slice.
  void prefetch_operands(const Tile& tile, Value panel) {
    const Value zero = builder_.integer(0);
    const Value panels = (task_columns_.count + (tile_.width - 1)) / tile_.width;
    const auto number = [&](Value row) { return (row + (tile_.rows - 1)) / tile_.rows * panels; };
    const Value next_step = select(is_last_slice(), zero, slice_.first + slice_depth_);
    const Value depth = builder_.integer(slice_depth_);
    if (packs_left_) {
      const Value next_strip = tile.in_block - tile.in_strip + strip_rows;
      const Value has_next = next_strip < task_rows_.count;
      const Stretch rows{row_, task_rows_.first + select(has_next, next_strip, zero),
                         builder_.integer(strip_rows)};
      const Stretch steps{step_, select(has_next, slice_.first, next_step), depth};
      prefetch(space_, evaluator_, {node_.inputs[0], left_indices(), rows, steps},
               number(tile.in_strip) + panel / tile_.width, number(rows.count));
    }
    if (is_prepacked_) return;
    Stretch columns = task_columns_;
    columns.first = columns.first + select(is_last_slice(), columns.count, zero);
    prefetch(
        space_, evaluator_,
        {node_.inputs[1], joined(batch_, {step_, column_}), {step_, next_step, depth}, columns},
        number(tile.in_block) + panel / tile_.width, number(task_rows_.count));
  }

  void prefetch_epilogue(const Tile& tile, int height, Value panel) {
    builder_.when(is_last_slice(), [&] {
      space_.bind(column_, task_columns_.first + panel);
      builder_.loop(builder_.integer(height), [&](Value row) {
        space_.bind(row_, task_rows_.first + tile.in_block + row);
        evaluator_.prefetch_results(result_indices());
      });
    });
  }

  Address sums_at(const Tile& tile, Value row, Value panel) {
    const Value place = has_one_slice() ? row : tile.in_block + row;
    return {sums_, place * space_.value(block_columns_) + panel};
  }

  Value left_element(const Tile& tile, int row, Value step) {
    if (packs_left_) {
      const Value start = tile.in_strip * strip_stride();
      return builder_.reload({accumulator_}, {strip_, start + step + row * strip_stride()});
    }
    space_.bind(row_, task_rows_.first + tile.in_block + row);
    space_.bind(step_, slice_.first + step);
    return evaluator_.element(node_.inputs[0], left_indices());
  }

  /// Where the current slice of a panel starts in the packed weights.
  Value weights_offset(Value panel) {
    const Expr matrix = flatten_index(joined(batch_, {0, 0, 0}), shape_of(node_.inputs[1]));
    return space_.value(matrix) + slice_.first * tile_.width +
           (task_columns_.first + panel) * space_.value(depth_);
  }

  Value right_row(Value panel, Value step) {
    if (!is_prepacked_) {
      return builder_.reload({accumulator_, tile_.width},
                             {panels_, panel * panel_rows() + step * tile_.width});
    }
    const DType dtype = node_.inputs[1].dtype();
    const Address address{evaluator_.pointer(node_.inputs[1]),
                          weights_offset(panel) + step * tile_.width};
    return from_memory(builder_.load({memory_type(dtype), tile_.width}, address), dtype);
  }

  /// The slice after this one lies right behind it, and the tiles share out fetching it, so that
  /// the memory bus is busy for as long as the multipliers are.
  std::function<void(Value)> prefetch_next_slice(const Tile& tile, Value panel) {
    const int element_bytes = byte_width(node_.inputs[1].dtype());
    const int row_bytes = tile_.width * element_bytes;
    const Value slice_end = weights_offset(panel) * element_bytes + slice_.count * row_bytes;
    const Value tiles = (task_rows_.count + (tile_.rows - 1)) / tile_.rows;
    const Value step_bytes = (tiles + (row_bytes - 1)) / at_least(tiles, 1);
    const Value number = (tile.in_block + (tile_.rows - 1)) / tile_.rows;
    const Value start = slice_end + number * slice_.count * step_bytes;
    const int lines =
        std::max(row_bytes * tile_unrolling / 2 / static_cast<int>(buffer_alignment), 1);
    return [=, this](Value step) {
      for (int line = 0; line < lines; ++line) {
        builder_.prefetch(evaluator_.pointer(node_.inputs[1]),
                          start + step * step_bytes + line * buffer_alignment);
      }
    };
  }

  void multiply(const Tile& tile, int height, Value panel) {
    const Type type{accumulator_, tile_.width};
    const Values products =
        multiply_tile(Values(height, builder_.splat(0, type)),
                      {builder_.integer(0), slice_.count, modulo(depth_, tile_unrolling) == 0,
                       [&](int row, Value step) { return left_element(tile, row, step); },
                       [&](Value step) { return right_row(panel, step); },
                       streams_weights() ? prefetch_next_slice(tile, panel) : nullptr});
    for (const bool is_first_slice : {true, false}) {
      builder_.when(is_first_slice ? equal(slice_.first, 0) : slice_.first > 0, [&] {
        for (int row = 0; row < height; ++row) {
          const Address sum = sums_at(tile, builder_.integer(row), panel);
          builder_.store(
              sum, is_first_slice ? products[row] : builder_.reload(type, sum) + products[row]);
        }
      });
    }
  }

  /// Any reshapes in the epilogue keep the order of the elements, so position maps to position.
  Indices result_indices() const {
    const Shape& shape = node_.types[0].shape;
    const Shape& result_shape = shape_of(body_.outputs[0]);
    const Indices at = joined(leading_, {column_});
    return result_shape == shape ? at : unflatten_index(flatten_index(at, shape), result_shape);
  }

  void write_epilogue(const Tile& tile, Value row) {
    space_.bind(row_, task_rows_.first + tile.in_block + row);
    for_each_panel([&](Value panel) {
      const Type type{accumulator_, column_.constant() ? 1 : tile_.width};
      const Value sum = builder_.reload(type, sums_at(tile, row, panel));
      evaluator_.supply(node_.result(), apply_map(MapOp::Cast, {sum}, node_.types[0].dtype));
      space_.for_one_vector(column_, task_columns_.first + panel, tile_.width,
                            [&] { evaluator_.store_results(result_indices()); });
    });
  }

  const Node& node_;
  const DType accumulator_;
  const bool is_prepacked_;
  const TileShape tile_;
  const Expr depth_;
  const Expr columns_;
  Expr rows_;
  bool packs_left_ = false;
  int64_t slice_depth_ = 0;
  Expr block_rows_;
  Expr block_columns_;

  // Index variables. `leading_` is the position on all axes of the result but the last.
  const Expr step_;
  const Expr column_;
  Expr row_;
  Indices batch_;
  Indices leading_;

  // Scratch: [rows, columns], [panels, steps, lanes] and [rows, steps].
  Value sums_;
  Value panels_;
  Value strip_;

  Stretch task_rows_;
  Stretch task_columns_;
  Stretch slice_;
};

}  // namespace

ScheduledKernel schedule_contraction(const Request& request, const Target& target) {
  return ContractionWriter(request, target).write();
}

}  // namespace plait::cpu
