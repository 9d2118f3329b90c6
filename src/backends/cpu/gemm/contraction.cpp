#include "backends/cpu/gemm/bfloat16_pairs.h"
#include "backends/cpu/gemm/blocking.h"
#include "backends/cpu/gemm/gemv.h"
#include "backends/cpu/schedules.h"
#include "graph/rows.h"
#include "kernel/elements.h"

// The contraction schedule, a cache-blocked GEMM. A task multiplies a block of rows by a block of
// columns:
//
//   for each block of K                 pack the right operand's block, in panels as wide as a tile
//     for each strip of rows            pack it, unless its rows are runs of memory
//       for each tile of rows
//         for each panel                run the microkernel, and add to the sums in scratch
//         after the last block of K, run the epilogue on the tile's rows and store them
//
// A GEMV on prepacked weights is bound by memory, so its tile is one row of several panels: the
// hardware fetches several streams faster than one. gemv.cpp has the GEMV for other weights.

namespace plait::cpu {
namespace {

using namespace kernel;

/// The largest block takes some tens of milliseconds at this K.
constexpr int64_t deepest_without_polls = 8192;

class ContractionWriter : KernelWriter {
 public:
  ContractionWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        product_(space_, evaluator_, main_node<Contract>(body_), target),
        row_tile_(request.row_tile.value_or(RowTile{0, product_.rows})),
        right_(product_),
        left_(product_, right_.alignment()),
        sizes_(choose_blocks(product_, row_tile_.rows, threads_, left_, right_)),
        type_{product_.form.accumulator, product_.tile.width} {}

  ScheduledKernel write() {
    const BlockSizes usual = sizes_;
    const auto write_with = [&](const BlockSizes& sizes, int panels) {
      sizes_ = sizes;
      panels_at_once_ = panels;
      write_tasks();
    };
    // A tile of one row takes several panels. Decoding needs registers for each panel's codes.
    const int panels = product_.form.layout.has_codes() ? 2 : 4;
    const auto write_usual = [&] { write_with(usual, 1); };
    if (right_.is_prepacked()) {
      either(
          has_few_rows(),
          [&] { write_with({few_rows(), panels * type_.lanes, usual.k_block}, panels); },
          write_usual);
    } else {
      Gemv gemv(product_, row_tile_, threads_);
      either(is_image() ? 0 : gemv.applies(), [&] { write_gemv(gemv); }, write_usual);
    }
    const Expr matrices = element_count(extents_of(product_.batch));
    return finish(matrices * row_tile_.rows * product_.columns * product_.depth * 2);
  }

 private:
  /// The most rows that count as a GEMV. Each row would decode quantised weights again.
  int few_rows() const { return product_.form.layout.has_codes() ? 1 : 3; }

  /// An image of a few pixels is not worth the code of a second schedule.
  bool is_image() const {
    return varying_axes(product_.node.types[0].shape).size() > 3 && !product_.rows.constant();
  }

  /// 1 for the sizes at which the product is a GEMV, and 0 for the others.
  Expr has_few_rows() const {
    if (!left_.is_in_place() || is_image()) return 0;
    return flag_of(few_rows() + 1 - product_.rows);
  }

  void write_gemv(Gemv& gemv) {
    gemv.reserve(*this);
    for_each_task(joined(product_.batch, {gemv.column_block()}), [&] {
      gemv.write_task([&](Value row, Value column, Value sums) {
        space_.bind(product_.row, space_.value(row_tile_.first) + row);
        store_results(column, sums, sums.lanes());
      });
    });
  }

  void write_tasks() {
    reserve_buffers();
    const Expr row_block = space_.variable(ceil_divide(row_tile_.rows, sizes_.rows));
    const Expr column_block = space_.variable(ceil_divide(product_.columns, sizes_.columns));
    const Indices outer = left_.shares_table() ? joined({row_block}, product_.batch)
                                               : joined(product_.batch, {row_block});
    for_each_task(joined(outer, {column_block}), [&] {
      block_.rows = stretch(product_.row, row_block, sizes_.rows, row_tile_.rows);
      block_.rows.first = block_.rows.first + space_.value(row_tile_.first);
      block_.columns = stretch(product_.column, column_block, sizes_.columns, product_.columns);
      left_.start_task(block_);
      for_each_k_block([&] {
        if (product_.depth.bounds().high > deepest_without_polls) {
          builder_.rarely(block_.k.first > deepest_without_polls, [&] { builder_.poll(); });
        }
        right_.start_k_block(block_);
        if (flushes_subnormals()) right_is_tiny_ = has_tiny_element(product_, right_, block_);
        left_.for_each_strip(block_, [&](Value start, Value rows) { write_strip(start, rows); });
      });
    });
  }

  /// A GEMV waits for memory, so it gains nothing by the instruction that does.
  bool flushes_subnormals() const {
    return product_.takes_bfloat16_pairs() && panels_at_once_ == 1;
  }

  bool has_one_k_block() const { return product_.depth.bounds().high <= sizes_.k_block; }

  void reserve_buffers() {
    sums_ = reserve_scratch(
        type_.dtype, (has_one_k_block() ? product_.tile.rows : sizes_.rows) * sizes_.columns);
    right_.reserve(sizes_, *this);
    left_.reserve(sizes_, *this);
  }

  Stretch stretch(const Expr& variable, const Expr& block, const Expr& size, const Expr& extent) {
    const Value first = space_.value(block * size);
    if (modulo(extent, size) == 0) return {variable, first, space_.value(size)};
    return {variable, first, at_most(space_.value(extent) - first, space_.value(size))};
  }

  /// An empty reduction still takes one K block, to store its zeros.
  void for_each_k_block(const IndexSpace::Body& body) {
    const Value depth = space_.value(product_.depth);
    const Value zero = builder_.integer(0);
    const auto blocks_of = [&](Value first, Value k_count) {
      builder_.loop(zero, at_least(k_count, 1), sizes_.k_block, [&](Value begin) {
        block_.k = {product_.k, first + begin, at_most(k_count - begin, sizes_.k_block)};
        body();
      });
    };
    const Expr& run = left_.run();
    if (run == product_.depth || run.offset() <= sizes_.k_block) return blocks_of(zero, depth);
    builder_.loop(zero, depth, run.offset(),
                  [&](Value first) { blocks_of(first, space_.value(run)); });
  }

  Value is_last_k_block() {
    return block_.k.first + block_.k.count >= space_.value(product_.depth);
  }

  /// `body` gets the panel's first column, counted from the block's.
  void for_each_panel(const std::function<void(Value)>& body) {
    if (sizes_.columns == type_.lanes) return body(builder_.integer(0));
    builder_.loop(builder_.integer(0), block_.columns.count, type_.lanes, body);
  }

  void write_strip(Value start, Value rows) {
    if (panels_at_once_ > 1) return builder_.loop(rows, [&](Value row) { write_wide_tile(row); });
    const auto multiply_tile_rows = [&](Value first, int height) {
      const Tile tile{first, start + first, height};
      const auto multiply = [&](TileSums::Accumulate accumulate) {
        for_each_panel([&](Value panel) {
          if (!streams_weights(left_, right_)) prefetch_operands(tile, panel);
          prefetch_epilogue(tile, panel);
          write_microkernel(tile, {panel}, accumulate);
        });
      };
      if (!flushes_subnormals()) return multiply(dot_product);
      // A low tile waits for its sums, and so would not repay the search.
      if (height <= 2) return multiply(multiply_add_pairs);
      const Value is_tiny = right_is_tiny_ | has_tiny_element(product_, left_, block_, tile);
      builder_.when(!is_tiny, [&] { multiply(dot_product); });
      builder_.rarely(is_tiny, [&] { multiply(multiply_add_pairs); });
    };
    for_each_tile(product_.tile, rows, multiply_tile_rows, [&](Value first, Value height) {
      builder_.when(is_last_k_block(), [&] {
        builder_.loop(height, [&](Value row) { write_epilogue({first, start + first}, row); });
      });
    });
  }

  /// The last panel stands in for those that do not exist.
  void write_wide_tile(Value row) {
    const Value last = (block_.columns.count - 1) & -type_.lanes;
    const Tile tile{row, row, 1};
    write_microkernel(
        tile,
        map_each(sequence(0, panels_at_once_),
                 [&](int n) { return at_most(builder_.integer(int64_t{n} * type_.lanes), last); }),
        product_.takes_bfloat16_pairs() ? multiply_add_pairs : dot_product);
    builder_.when(is_last_k_block(), [&] { write_epilogue(tile, builder_.integer(0)); });
  }

  /// Each product of a tile and a panel fetches its share of the next strip and K block.
  void prefetch_operands(const Tile& tile, Value panel) {
    const Value zero = builder_.integer(0);
    const int height = product_.tile.rows;
    const Value panels = (block_.columns.count + (type_.lanes - 1)) / type_.lanes;
    const auto number = [&](Value row) { return (row + (height - 1)) / height * panels; };
    const Value next_k = select(is_last_k_block(), zero, block_.k.first + block_.k.count);
    if (left_.is_packed()) {
      left_.prefetch_strip(block_, tile, next_k, number(tile.in_strip) + panel / type_.lanes,
                           number(builder_.integer(LeftOperand::strip_rows)));
    }
    if (right_.is_prepacked()) return;
    Stretch columns = block_.columns;
    columns.first = columns.first + select(is_last_k_block(), columns.count, zero);
    prefetch(space_, evaluator_,
             {product_.node.inputs[1],
              product_.right_indices(),
              {product_.k, next_k, builder_.integer(sizes_.k_block)},
              columns},
             number(tile.in_block) + panel / type_.lanes, number(block_.rows.count));
  }

  void prefetch_epilogue(const Tile& tile, Value panel) {
    builder_.when(is_last_k_block(), [&] {
      space_.bind(product_.column, block_.columns.first + panel);
      builder_.loop(builder_.integer(tile.height), [&](Value row) {
        space_.bind(product_.row, block_.rows.first + tile.in_block + row);
        evaluator_.prefetch_results(result_indices());
      });
    });
  }

  Address sums_at(const Tile& tile, Value row, Value panel) {
    const Value place = has_one_k_block() ? row : tile.in_block + row;
    return {sums_, place * space_.value(sizes_.columns) + panel};
  }

  void write_microkernel(const Tile& tile, const Values& panels, TileSums::Accumulate accumulate) {
    const auto sums = map_each(panels, [&](Value /*panel*/) {
      return TileSums(Values(tile.height, builder_.splat(0, type_)));
    });
    // Unrolling repays its time to compile only in the tiles that do nearly all the work.
    const bool is_unrolled =
        tile.height * count(panels) >= product_.tile.rows / (is_image() ? 1 : 2);
    const int pass = is_unrolled ? product_.k_per_pass() : product_.k_at_once;
    const bool is_whole = modulo(left_.run(), pass) == 0;
    const bool prefetches = streams_weights(left_, right_) && panels.size() == 1;
    const auto each_pass = prefetches ? right_.weight_prefetcher(block_, tile, panels[0]) : nullptr;
    left_.for_each_run(
        block_, tile, [&](Value first, Value k_count, const LeftOperand::Locator& place) {
          const KLoop loop{first, first + k_count, is_whole, product_.k_at_once, pass, each_pass};
          right_.for_each_k(block_, tile, panels, loop, [&](Value k, const Values& right) {
            for (int n = 0; n < count(sums); ++n)
              sums[n].add([&](int row) { return left_.factor_at(place(row, k)); }, right[n],
                          accumulate);
          });
        });
    for (int n = 0; n < count(sums); ++n) {
      add_to_sums(tile, n == 0 ? panels[0] : builder_.integer(int64_t{n} * type_.lanes),
                  sums[n].values());
    }
  }

  void add_to_sums(const Tile& tile, Value panel, const Values& products) {
    for (const bool is_first : {true, false}) {
      builder_.when(is_first ? equal(block_.k.first, 0) : block_.k.first > 0, [&] {
        for (int row = 0; row < tile.height; ++row) {
          const Address sum = sums_at(tile, builder_.integer(row), panel);
          builder_.store(sum,
                         is_first ? products[row] : builder_.reload(type_, sum) + products[row]);
        }
      });
    }
  }

  /// Any reshapes in the epilogue keep the order of the elements, so position maps to position.
  Indices result_indices() const {
    return reshape_indices(joined(product_.leading, {product_.column}),
                           product_.node.types[0].shape, shape_of(body_.outputs[0]));
  }

  /// Runs the epilogue on one vector of the current row.
  void store_results(Value column, Value sums, int lanes) {
    const Tensor result = product_.node.result();
    evaluator_.supply(result, apply_map(MapOp::Cast, {sums}, result.dtype()));
    space_.for_one_vector(product_.column, column, lanes,
                          [&] { evaluator_.store_results(result_indices()); });
  }

  void write_epilogue(const Tile& tile, Value row) {
    space_.bind(product_.row, block_.rows.first + tile.in_block + row);
    for_each_panel([&](Value panel) {
      // Narrow groups then store whole vectors, which is far faster than under a mask.
      const Type type{type_.dtype, fit_lanes(type_.lanes, product_.columns)};
      store_results(block_.columns.first + panel, builder_.reload(type, sums_at(tile, row, panel)),
                    type.lanes);
    });
  }

  const Product product_;
  const RowTile row_tile_;
  RightOperand right_;
  LeftOperand left_;
  BlockSizes sizes_;
  int panels_at_once_ = 1;
  /// The type of one row of a tile.
  const Type type_;
  /// Scratch: [rows, columns].
  Value sums_;
  Block block_;
  /// Whether the right operand's block has a tiny element, if `flushes_subnormals()`.
  Value right_is_tiny_;
};

}  // namespace

ScheduledKernel schedule_contraction(const Request& request, const Target& target) {
  return ContractionWriter(request, target).write();
}

}  // namespace plait::cpu
