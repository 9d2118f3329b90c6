#include "backends/gpu/packed_weights.h"
#include "backends/gpu/schedules.h"
#include "backends/gpu/tiles.h"
#include "backends/work.h"
#include "kernel/elements.h"

// The contraction schedule, a tiled GEMM. A block computes a tile of the result, and then the
// epilogue on it. The buckets are large tiles, small ones, and split-K for products with few tiles
// or very long sums. Split-K ends with a stage that adds up the partial sums, in order.

namespace plait::gpu {
namespace {

using namespace kernel;

constexpr TileShape large_tile{8, 2};
constexpr TileShape small_tile{4, 1};
/// Bounds on the length along K of one split, and of any one sum.
constexpr int64_t shortest_split = 128;
constexpr int64_t longest_sum = 1 << 16;

class TileWriter : public ProductWriter {
 public:
  using ProductWriter::ProductWriter;

  Expr tiles(TileShape shape) const {
    return element_count(extents_of(axes.batch)) * ceil_divide(axes.rows, shape.rows()) *
           ceil_divide(axes.columns, shape.columns());
  }

  void write_whole(TileShape shape) {
    write_tile(shape, 0, axes.depth, [&](Value sums) { write_epilogue(sums); });
  }

  void write_splits(TileShape shape, const Expr& splits, const Expr& offset) {
    const Expr split = space.variable(splits);
    // A split is whole vectors along K, so that its loads stay aligned.
    const Expr length = ceil_divide(axes.depth, splits * tile_lanes) * tile_lanes;
    write_tile(shape, split, length,
               [&](Value sums) { space.store(scratch(offset), place_of(split), sums); });
  }

  void write_totals(const Expr& splits, const Expr& offset) {
    for_each_item(results(), [&](Value item) {
      space.bind_all(result_variables(), item);
      const Expr split = space.variable(splits);
      const Value total = builder.variable(builder.splat(0, {form.accumulator}));
      space.for_each({split}, [&] {
        builder.write(total, builder.read(total) +
                                 space.reload(form.accumulator, scratch(offset), place_of(split)));
      });
      write_epilogue(builder.read(total));
    });
  }

 private:
  Indices result_variables() const { return joined(axes.batch, {axes.row, axes.column}); }

  Expr place_of(const Expr& split) const {
    return split * results() + flatten_index(result_variables(), extents_of(result_variables()));
  }

  void write_tile(TileShape shape, const Expr& split, const Expr& length,
                  const std::function<void(Value)>& take) {
    const Expr down = space.variable(ceil_divide(axes.rows, shape.rows()));
    const Expr across = space.variable(ceil_divide(axes.columns, shape.columns()));
    spread_over_blocks(joined(joined({split}, axes.batch), {down, across}));
    const Value first_row = space.value(down * shape.rows());
    const Value first_column = space.value(across * shape.columns());
    const Value begin = space.value(split * length);
    const Value depth = space.value(axes.depth);
    const TileSums sums(*this, shape, form.accumulator);
    sums.add_product(
        {node.inputs[0], joined(axes.leading, {axes.k}), axes.row, first_row},
        {node.inputs[1], joined(axes.batch, {axes.k, axes.column}), axes.column, first_column},
        {axes.k, begin, split.constant() ? depth : at_most(begin + space.value(length), depth)});
    sums.for_each_vector(axes.row, first_row, axes.column, first_column, take);
  }
};

/// Gives each thread fewer rows if the product has too few to fill the tile.
TileShape fitted(TileShape shape, const Expr& rows) {
  while (shape.own_rows > 1 && rows.bounds().high <= shape.rows() / 2) shape.own_rows /= 2;
  return shape;
}

void add_split_k_bucket(const Request& request, const Target& target, KernelStages& program,
                        const Expr& flag) {
  TileWriter tiles(request, target);
  const Expr& depth = tiles.axes.depth;
  const TileShape shape = fitted({2, 1}, tiles.axes.rows);
  const Expr to_fill = ceil_divide(2 * target.busy_blocks, maximum(tiles.tiles(shape), 1));
  const Expr splits = maximum(minimum(to_fill, floor_divide(depth, shortest_split)),
                              maximum(ceil_divide(depth, longest_sum), 1));
  const Expr offset =
      program.reserve_scratch(tiles.form.accumulator, flag * splits * tiles.results());
  tiles.write_splits(shape, splits, offset);
  tiles.finish(program, flag);
  TileWriter totals(request, target);
  totals.write_totals(splits, offset);
  totals.finish(program, flag);
}

}  // namespace

KernelStages schedule_contraction(const Request& request, const Target& target) {
  const TileWriter survey(request, target);
  if (is_packed(survey.node)) return schedule_gemv(request, target);
  const ProductAxes& axes = survey.axes;
  KernelStages program{.floating_point_operations = survey.results() * axes.depth * 2};
  const Expr has_few_tiles = flag_of(target.busy_blocks / 2 - survey.tiles(small_tile));
  const Expr is_split_k =
      maximum(minimum(has_few_tiles, flag_of(axes.depth - 2 * shortest_split + 1)),
              flag_of(axes.depth - longest_sum));
  // A large tile of wider sums would not fit the registers.
  const Expr is_large =
      byte_width(survey.form.accumulator) != 4
          ? 0
          : flag_of(minimum(survey.tiles(large_tile) - target.busy_blocks + 1,
                            minimum(axes.rows, axes.columns) - small_tile.columns()));
  if (is_split_k != 0) add_split_k_bucket(request, target, program, is_split_k);
  for (const auto& [shape, is_chosen] :
       {std::pair(large_tile, is_large), {small_tile, 1 - is_large}}) {
    const Expr flag = is_chosen * (1 - is_split_k);
    if (flag == 0) continue;
    TileWriter writer(request, target);
    writer.write_whole(fitted(shape, axes.rows));
    writer.finish(program, flag);
  }
  return program;
}

ProductWriter::ProductWriter(const kernel::Request& request, const Target& gpu)
    : StageWriter(request, gpu),
      body(request.group.body),
      node(main_node<Contract>(body)),
      form(*node.as<Contract>()),
      axes(space, node) {}

void ProductWriter::write_epilogue(Value sums) {
  evaluator.supply(node.result(), kernel::apply_map(MapOp::Cast, {sums}, node.types[0].dtype));
  evaluator.store_results(reshape_indices(joined(axes.leading, {axes.column}), node.types[0].shape,
                                          shape_of(body.outputs[0])));
}

}  // namespace plait::gpu
