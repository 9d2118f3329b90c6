#include "backends/cpu/gemm/blocking.h"

#include "graph/rows.h"

namespace plait::cpu {
namespace {

/// A longer side would not read the operands noticeably less often, and would leave fewer tasks.
constexpr int64_t block_side_limit = 256;

/// The size of equal pieces of at most `most`, so that no short remainder runs at a loss.
Expr even_share(const Expr& total, int64_t most, int64_t multiple, const Expr& fewest_pieces = 1) {
  const Expr units = maximum(ceil_divide(total, multiple), 1);
  const Expr pieces =
      maximum(ceil_divide(units, std::max<int64_t>(most / multiple, 1)), fewest_pieces);
  return ceil_divide(units, maximum(pieces, 1)) * multiple;
}

/// How many tasks each block of rows makes.
Expr tasks_per_row_block(const Product& product, const Expr& block_columns) {
  return element_count(extents_of(product.batch)) * ceil_divide(product.columns, block_columns);
}

int64_t choose_k_block(const Product& product, const Expr& run, int64_t deepest, int multiple) {
  if (run != product.depth && run.offset() <= deepest) {
    return even_share(product.depth, deepest, run.offset()).offset();
  }
  return even_share(run.constant().value_or(deepest), deepest, multiple).offset();
}

BlockSizes streaming_blocks(const Product& product, const Expr& rows, const Expr& threads,
                            const LeftOperand& left, const RightOperand& right) {
  const Target& target = product.target;
  const int64_t deepest = target.level1_bytes * 3 / 4 / right.bytes_per_k();
  const int multiple = std::max(tile_unrolling * product.k_at_once, right.alignment());
  const int64_t k_block = choose_k_block(product, left.run(), deepest, multiple);
  // Where a row is several runs, it shares many with its neighbours.
  const int64_t depth = product.depth.constant().value_or(0);
  const int64_t row_length = std::max(left.run() == product.depth ? depth : depth / 2, k_block);
  const int64_t fitting =
      std::min(target.level2_bytes / 2 / (row_length * left.element_bytes()), block_side_limit);
  const bool has_one_k_block = product.depth.bounds().high <= k_block;
  const int64_t panels =
      has_one_k_block
          ? std::clamp<int64_t>(deepest / k_block, 1, block_side_limit / product.tile.width)
          : 1;
  const Expr columns = even_share(product.columns, panels * product.tile.width, product.tile.width);
  Expr pieces = ceil_divide(threads * 4, maximum(tasks_per_row_block(product, columns), 1));
  // With few weights, a thread is better off keeping the rows that it has just written.
  const int64_t weight_bytes = byte_count(type_of(product.node.inputs[1])).offset();
  if (weight_bytes <= target.level2_bytes / 2) pieces = ceil_divide(pieces, threads) * threads;
  return {even_share(rows, std::max(fitting, int64_t{4} * product.tile.rows), product.tile.rows,
                     pieces),
          columns, k_block};
}

/// Each operand is packed once for each block along the other's side. So blocks are as large as the
/// cache allows, and give way only while there are too few of them to share out.
BlockSizes packing_blocks(const Product& product, const Expr& all_rows, const Expr& threads,
                          const LeftOperand& left, const RightOperand& right) {
  const Target& target = product.target;
  const int64_t element_bytes = byte_width(product.form.accumulator);
  const int64_t deepest = std::min(
      target.level1_bytes / (left.is_packed() ? 32 : 16) / element_bytes, 2 * block_side_limit);
  const int64_t k_block =
      choose_k_block(product, left.run(), deepest, std::max(product.tile.width, right.alignment()));
  const int64_t fitting =
      target.level2_bytes / (left.is_packed() ? 2 : 4) / (k_block * element_bytes);
  // Rows that are read in place take no scratch of their own, so a block can have more of them.
  int64_t rows = (left.is_packed() ? 1 : 2) * block_side_limit;
  int64_t columns = std::min(fitting, block_side_limit);
  const auto pieces = [](const Expr& extent, int64_t size) {
    return std::min((extent.constant().value_or(block_side_limit) + size - 1) / size,
                    block_side_limit);
  };
  const int64_t matrices = pieces(element_count(extents_of(product.batch)), 1);
  for (const int64_t wanted : {6, 6, 4, 4}) {
    if (matrices * pieces(all_rows, rows) * pieces(product.columns, columns) >= wanted) break;
    if (std::max(rows, columns) > block_side_limit / 4) (columns >= rows ? columns : rows) /= 2;
  }
  const Expr block_columns = even_share(product.columns, columns, product.tile.width);
  // With so few tasks, one more for some threads than for others would show.
  const Expr others = tasks_per_row_block(product, block_columns);
  const Expr rounds = ceil_divide(others * ceil_divide(all_rows, rows), threads);
  return {even_share(all_rows, rows, target.lanes(product.form.accumulator),
                     ceil_divide(threads * maximum(rounds, 1), maximum(others, 1))),
          block_columns, k_block};
}

}  // namespace

BlockSizes choose_blocks(const Product& product, const Expr& rows, const Expr& threads,
                         const LeftOperand& left, const RightOperand& right) {
  return streams_weights(left, right) ? streaming_blocks(product, rows, threads, left, right)
                                      : packing_blocks(product, rows, threads, left, right);
}

}  // namespace plait::cpu
