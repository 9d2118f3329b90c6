#include "backends/cpu/gemm/microkernel.h"

#include <bit>
#include <set>

#include "base/containers.h"

namespace plait::cpu {
namespace {

using namespace kernel;

/// Rows that lie a multiple of 4 KiB apart fall into one set of the first cache, which has as few
/// as eight ways. More rows would also leave no general register for the address of each.
constexpr int tallest_tile = 8;

std::vector<int> tile_heights(const TileShape& shape) {
  std::vector<int> heights{shape.rows};
  for (unsigned height = std::bit_floor(shape.rows - 1U); height > 0; height /= 2) {
    heights.push_back(static_cast<int>(height));
  }
  return heights;
}

/// The tallest tile that fits. A low one waits on its own sums, so 8 rows are 4 + 4, not 6 + 2.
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
  const int rows = std::min(target.vector_registers * 3 / 4 / vectors, tallest_tile);
  return {rows, vectors * target.lanes(accumulator),
          rows * vectors > 16 ? tile_unrolling / 2 : tile_unrolling};
}

TileShape TileShape::of(const Target& target, DType accumulator, const Expr& columns) {
  const int lanes = target.lanes(accumulator);
  return columns.bounds().high <= lanes ? TileShape{tallest_tile, lanes, tile_unrolling}
                                        : of(target, accumulator);
}

void for_each_k_unrolled(const KLoop& loop, const std::function<void(Value)>& body) {
  Builder& builder = *loop.begin.builder;
  const int pass = loop.pass;
  const Value whole_end =
      loop.is_whole ? loop.end : loop.end - ((loop.end - loop.begin) & (pass - 1));
  builder.loop(loop.begin, whole_end, pass, [&](Value k) {
    if (loop.each_pass) loop.each_pass(k);
    for (int offset = 0; offset < pass; offset += loop.stride) body(k + offset);
  });
  if (!loop.is_whole) builder.loop(whole_end, loop.end, loop.stride, body);
}

TileSums::TileSums(const Values& start)
    : cells_(map_each(start, [](Value sum) { return sum.builder->variable(sum); })) {}

void TileSums::add(const std::function<Value(int row)>& left, Value right,
                   Accumulate dot_product) const {
  Builder& builder = *right.builder;
  const auto accumulate = right.lanes() > cells_[0].lanes() ? dot_product : multiply_add;
  for (int row = 0; row < count(cells_); ++row) {
    const Value factor = left(row);
    builder.write(cells_[row], accumulate(factor, right, builder.read(cells_[row])));
  }
}

Values TileSums::values() const {
  return map_each(cells_, [](Value cell) { return cell.builder->read(cell); });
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
