#include "backends/cpu/register_tile.h"

#include <bit>
#include <set>

#include "base/containers.h"

namespace plait::cpu {
namespace {

using namespace kernel;

std::vector<int> tile_heights(const TileShape& shape) {
  std::vector<int> heights{shape.rows};
  for (unsigned height = std::bit_floor(shape.rows - 1U); height > 0; height /= 2) {
    heights.push_back(static_cast<int>(height));
  }
  return heights;
}

/// The tallest tile that fits. But a low tile waits on its own sums, so 8 rows are 4 + 4, not 6
/// + 2.
Value next_height(const std::vector<int>& heights, Value remaining) {
  Value height = like(remaining, 1);
  for (auto option = heights.rbegin() + 1; option != heights.rend(); ++option) {
    height = select(remaining >= *option, like(remaining, *option), height);
  }
  return select(equal(remaining, 2 * heights[1]), like(remaining, heights[1]), height);
}

std::set<int64_t> heights_that_occur(const std::vector<int>& heights, Value rows) {
  if (!rows.constant()) return {heights.begin(), heights.end()};
  // Beyond two full tiles, more of them change nothing.
  rows = at_most(rows, rows % heights[0] + 2 * heights[0]);
  std::set<int64_t> found;
  while (rows.constant() > 0) {
    const Value height = next_height(heights, rows);
    found.insert(height.constant().value_or(0));
    rows = rows - height;
  }
  return found;
}

}  // namespace

TileShape TileShape::of(const Target& target, DType accumulator) {
  // With narrow vectors a wide row halves the loads. With wide ones it would waste short operands.
  const int vectors = target.vector_registers >= 32 && target.vector_bytes <= 16 ? 4 : 2;
  return {target.vector_registers * 3 / 4 / vectors, vectors * target.lanes(accumulator)};
}

Values multiply_tile(const Values& sums, const TileProduct& product) {
  Builder& builder = *product.begin.builder;
  const Values cells = map_each(sums, [&](Value sum) { return builder.variable(sum); });
  const auto take_step = [&](Value step) {
    const Value right = product.right(step);
    for (int row = 0; row < count(cells); ++row) {
      const Value left = product.left(row, step);
      builder.write(cells[row], multiply_add(left, right, builder.read(cells[row])));
    }
  };
  const Value whole_end =
      product.is_whole ? product.end
                       : product.end - ((product.end - product.begin) & (tile_unrolling - 1));
  builder.loop(product.begin, whole_end, tile_unrolling, [&](Value step) {
    if (product.each_pass) product.each_pass(step);
    for (int offset = 0; offset < tile_unrolling; ++offset) take_step(step + offset);
  });
  if (!product.is_whole) builder.loop(whole_end, product.end, 1, take_step);
  return map_each(cells, [&](Value cell) { return builder.read(cell); });
}

void for_each_tile(const TileShape& shape, Value rows,
                   const std::function<void(Value first, int height)>& multiply,
                   const std::function<void(Value first, Value height)>& finish) {
  Builder& builder = *rows.builder;
  const std::vector<int> heights = tile_heights(shape);
  builder.loop_while_below(builder.integer(0), rows, [&](Value first) {
    const Value height = next_height(heights, rows - first);
    for (const int64_t option : heights_that_occur(heights, rows)) {
      builder.when(equal(height, option), [&] { multiply(first, static_cast<int>(option)); });
    }
    if (finish) finish(first, height);
    return first + height;
  });
}

}  // namespace plait::cpu
