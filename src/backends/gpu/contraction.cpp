#include "backends/gpu/packed_weights.h"
#include "backends/gpu/product_writer.h"
#include "backends/gpu/schedules.h"
#include "backends/gpu/tiles.h"
#include "backends/work.h"
#include "graph/rows.h"

// The contraction schedule. A block computes a tile of the result, and then the epilogue on it. The
// buckets are large tiles, small ones, and for products with few tiles or very long sums, tiles
// that each take a part of the steps. A last stage then adds up the parts, in order.

namespace plait::gpu {
namespace {

using namespace kernel;

constexpr TileShape large_tile{8, 2};
constexpr TileShape small_tile{4, 1};
/// A part has at least the first number of steps, and no sum has more than the second.
constexpr int64_t fewest_steps = 128;
constexpr int64_t most_steps = 1 << 16;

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

  void write_parts(TileShape shape, const Expr& parts, const Expr& offset) {
    const Expr part = space.variable(parts);
    // Whole vectors of steps, so that their loads stay aligned.
    const Expr length = ceil_divide(axes.depth, parts * tile_lanes) * tile_lanes;
    write_tile(shape, part, length,
               [&](Value sums) { space.store(scratch(offset), place_of(part), sums); });
  }

  void write_totals(const Expr& parts, const Expr& offset) {
    for_each_item(results(), [&](Value item) {
      space.bind_all(result_variables(), item);
      const Expr part = space.variable(parts);
      const Value total = builder.variable(builder.splat(0, {form.accumulator}));
      space.for_each({part}, [&] {
        builder.write(total, builder.read(total) +
                                 space.reload(form.accumulator, scratch(offset), place_of(part)));
      });
      write_epilogue(builder.read(total));
    });
  }

 private:
  Indices result_variables() const { return joined(axes.batch, {axes.row, axes.column}); }

  Expr place_of(const Expr& part) const {
    return part * results() + flatten_index(result_variables(), extents_of(result_variables()));
  }

  void write_tile(TileShape shape, const Expr& part, const Expr& length,
                  const std::function<void(Value)>& take) {
    const Expr down = space.variable(ceil_divide(axes.rows, shape.rows()));
    const Expr across = space.variable(ceil_divide(axes.columns, shape.columns()));
    spread_over_blocks(joined(joined({part}, axes.batch), {down, across}));
    const Value first_row = space.value(down * shape.rows());
    const Value first_column = space.value(across * shape.columns());
    const Value begin = space.value(part * length);
    const Value depth = space.value(axes.depth);
    const TileSums sums(*this, shape, form.accumulator);
    sums.add_product(
        {node.inputs[0], joined(axes.leading, {axes.step}), axes.row, first_row},
        {node.inputs[1], joined(axes.batch, {axes.step, axes.column}), axes.column, first_column},
        {axes.step, begin, part.constant() ? depth : at_most(begin + space.value(length), depth)});
    sums.for_each_vector(axes.row, first_row, axes.column, first_column, take);
  }
};

/// Fewer rows to a thread, if there are no more.
TileShape fitted(TileShape shape, const Expr& rows) {
  while (shape.own_rows > 1 && rows.bounds().high <= shape.rows() / 2) shape.own_rows /= 2;
  return shape;
}

void add_parted_bucket(const Request& request, const Target& target, KernelStages& program,
                       const Expr& flag) {
  TileWriter tiles(request, target);
  const Expr& depth = tiles.axes.depth;
  const TileShape shape = fitted({2, 1}, tiles.axes.rows);
  const Expr to_fill = ceil_divide(2 * target.busy_blocks, maximum(tiles.tiles(shape), 1));
  const Expr parts = maximum(minimum(to_fill, floor_divide(depth, fewest_steps)),
                             maximum(ceil_divide(depth, most_steps), 1));
  const Expr offset =
      program.reserve_scratch(tiles.form.accumulator, flag * parts * tiles.results());
  tiles.write_parts(shape, parts, offset);
  tiles.finish(program, flag);
  TileWriter totals(request, target);
  totals.write_totals(parts, offset);
  totals.finish(program, flag);
}

}  // namespace

KernelStages schedule_contraction(const Request& request, const Target& target) {
  const TileWriter survey(request, target);
  if (is_packed(survey.node)) return schedule_gemv(request, target);
  const ProductAxes& axes = survey.axes;
  KernelStages program{.floating_point_operations = survey.results() * axes.depth * 2};
  const Expr has_few_tiles = flag_of(target.busy_blocks / 2 - survey.tiles(small_tile));
  const Expr is_parted = maximum(minimum(has_few_tiles, flag_of(axes.depth - 2 * fewest_steps + 1)),
                                 flag_of(axes.depth - most_steps));
  // A large tile of wider sums would not fit the registers.
  const Expr is_large =
      byte_width(survey.form.accumulator) != 4
          ? 0
          : flag_of(minimum(survey.tiles(large_tile) - target.busy_blocks + 1,
                            minimum(axes.rows, axes.columns) - small_tile.columns()));
  if (is_parted != 0) add_parted_bucket(request, target, program, is_parted);
  for (const auto& [shape, is_chosen] :
       {std::pair(large_tile, is_large), {small_tile, 1 - is_large}}) {
    const Expr flag = is_chosen * (1 - is_parted);
    if (flag == 0) continue;
    TileWriter writer(request, target);
    writer.write_whole(fitted(shape, axes.rows));
    writer.finish(program, flag);
  }
  return program;
}

}  // namespace plait::gpu
