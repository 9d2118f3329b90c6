#include "backends/gpu/schedules.h"
#include "backends/gpu/tiles.h"
#include "backends/work.h"
#include "graph/rows.h"
#include "graph/traversal.h"
#include "kernel/elements.h"
#include "kernel/product_axes.h"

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

const Node& contraction_in(const Function& body) {
  const Nodes nodes = topological_order(body.outputs);
  return **std::ranges::find_if(nodes,
                                [](const Node* node) { return node->as<Contract>() != nullptr; });
}

class ProductWriter : public StageWriter {
 public:
  ProductWriter(const Request& request, const Target& gpu)
      : StageWriter(request, gpu),
        body_(request.group.body),
        node_(contraction_in(body_)),
        dtype_(node_.as<Contract>()->accumulator),
        axes_(space, node_) {}

  const ProductAxes& axes() const { return axes_; }
  DType accumulator() const { return dtype_; }
  Expr results() const { return element_count(node_.types[0].shape); }
  Expr tiles(TileShape shape) const {
    return element_count(extents_of(axes_.batch)) * ceil_divide(axes_.rows, shape.rows()) *
           ceil_divide(axes_.columns, shape.columns());
  }

  void write_whole(TileShape shape) {
    write_tile(shape, 0, axes_.depth, [&](Value sums) { write_epilogue(sums); });
  }

  void write_parts(TileShape shape, const Expr& parts, const Expr& offset) {
    const Expr part = space.variable(parts);
    // Whole vectors of steps, so that their loads stay aligned.
    const Expr length = ceil_divide(axes_.depth, parts * tile_lanes) * tile_lanes;
    write_tile(shape, part, length,
               [&](Value sums) { space.store(scratch(offset), place_of(part), sums); });
  }

  void write_totals(const Expr& parts, const Expr& offset) {
    for_each_item(results(), [&](Value item) {
      space.bind_all(result_variables(), item);
      const Expr part = space.variable(parts);
      const Value total = builder.variable(builder.splat(0, {dtype_}));
      space.for_each({part}, [&] {
        builder.write(total,
                      builder.read(total) + space.reload(dtype_, scratch(offset), place_of(part)));
      });
      write_epilogue(builder.read(total));
    });
  }

 private:
  Indices result_variables() const { return joined(axes_.batch, {axes_.row, axes_.column}); }

  Expr place_of(const Expr& part) const {
    return part * results() + flatten_index(result_variables(), extents_of(result_variables()));
  }

  void write_tile(TileShape shape, const Expr& part, const Expr& length,
                  const std::function<void(Value)>& take) {
    const Expr down = space.variable(ceil_divide(axes_.rows, shape.rows()));
    const Expr across = space.variable(ceil_divide(axes_.columns, shape.columns()));
    spread_over_blocks(joined(joined({part}, axes_.batch), {down, across}));
    const Value first_row = space.value(down * shape.rows());
    const Value first_column = space.value(across * shape.columns());
    const Value begin = space.value(part * length);
    const Value depth = space.value(axes_.depth);
    const TileSums sums(*this, shape, dtype_);
    sums.add_product(
        {node_.inputs[0], joined(axes_.leading, {axes_.step}), axes_.row, first_row},
        {node_.inputs[1], joined(axes_.batch, {axes_.step, axes_.column}), axes_.column,
         first_column},
        {axes_.step, begin, part.constant() ? depth : at_most(begin + space.value(length), depth)});
    sums.for_each_vector(axes_.row, first_row, axes_.column, first_column, take);
  }

  void write_epilogue(Value sums) {
    evaluator.supply(node_.result(), apply_map(MapOp::Cast, {sums}, node_.types[0].dtype));
    evaluator.store_results(reshape_indices(joined(axes_.leading, {axes_.column}),
                                            node_.types[0].shape, shape_of(body_.outputs[0])));
  }

  const Function& body_;
  const Node& node_;
  const DType dtype_;
  const ProductAxes axes_;
};

/// Fewer rows to a thread, if there are no more.
TileShape fitted(TileShape shape, const Expr& rows) {
  while (shape.own_rows > 1 && rows.bounds().high <= shape.rows() / 2) shape.own_rows /= 2;
  return shape;
}

void add_parted_bucket(const Request& request, const Target& target, Program& program,
                       const Expr& flag) {
  ProductWriter tiles(request, target);
  const Expr& depth = tiles.axes().depth;
  const TileShape shape = fitted({2, 1}, tiles.axes().rows);
  const Expr to_fill = ceil_divide(2 * target.busy_blocks, maximum(tiles.tiles(shape), 1));
  const Expr parts = maximum(minimum(to_fill, floor_divide(depth, fewest_steps)),
                             maximum(ceil_divide(depth, most_steps), 1));
  const Expr offset = program.reserve_scratch(tiles.accumulator(), flag * parts * tiles.results());
  tiles.write_parts(shape, parts, offset);
  tiles.finish(program, flag);
  ProductWriter totals(request, target);
  totals.write_totals(parts, offset);
  totals.finish(program, flag);
}

}  // namespace

Program schedule_contraction(const Request& request, const Target& target) {
  const ProductWriter survey(request, target);
  const ProductAxes& axes = survey.axes();
  Program program{.floating_point_operations = survey.results() * axes.depth * 2};
  const Expr has_few_tiles = flag_of(target.busy_blocks / 2 - survey.tiles(small_tile));
  const Expr is_parted = maximum(minimum(has_few_tiles, flag_of(axes.depth - 2 * fewest_steps + 1)),
                                 flag_of(axes.depth - most_steps));
  // A large tile of wider sums would not fit the registers.
  const Expr is_large =
      byte_width(survey.accumulator()) != 4
          ? 0
          : flag_of(minimum(survey.tiles(large_tile) - target.busy_blocks + 1,
                            minimum(axes.rows, axes.columns) - small_tile.columns()));
  if (is_parted != 0) add_parted_bucket(request, target, program, is_parted);
  for (const auto& [shape, is_chosen] :
       {std::pair(large_tile, is_large), {small_tile, 1 - is_large}}) {
    const Expr flag = is_chosen * (1 - is_parted);
    if (flag == 0) continue;
    ProductWriter writer(request, target);
    writer.write_whole(fitted(shape, axes.rows));
    writer.finish(program, flag);
  }
  return program;
}

}  // namespace plait::gpu
