#pragma once

#include "backends/cpu/attention/attention_writer.h"
#include "backends/cpu/gemm/packing.h"

// What the prefill and backward writers share. Both take the queries in blocks as wide as a tile,
// and the keys in blocks too, so the score matrix never exists.
//
// A query block is transposed, with one query in each lane. Keys and values are then the scalar
// operands of the products, and the softmax needs no sums across lanes and no masks at the end of a
// row.

namespace plait::cpu {

/// A multiple of every tile height, and of the lanes of every register.
constexpr int keys_per_block = 96;

/// A matrix in scratch memory.
struct ScratchMatrix {
  kernel::Address at(kernel::Value row, kernel::Value column) const;
  ScratchMatrix from_row(kernel::Value row) const;
  ScratchMatrix from_column(kernel::Value column) const;
  ScratchMatrix transposed() const { return {pointer, start, column_stride, row_stride}; }

  kernel::Value pointer;
  kernel::Value start;
  kernel::Value row_stride;
  kernel::Value column_stride;
};

/// A product whose result is as wide as a tile.
struct BlockProduct {
  ScratchMatrix left;
  ScratchMatrix right;
  kernel::Value rows;
  kernel::Value steps;
  /// If this is a multiple of tile_unrolling, then so is `steps`.
  Expr extent;
  /// What a row of the result starts from, given what it held. Zeros if there is no function.
  std::function<kernel::Value(kernel::Value)> start = nullptr;
};

class QueryBlockWriter : protected AttentionWriter {
 protected:
  QueryBlockWriter(KernelWriter& output, int first_extra) : AttentionWriter(output, first_extra) {}

  /// Reserves scratch, with room for what packing writes past the last row and column.
  ScratchMatrix reserve_matrix(const Expr& rows, const Expr& columns);
  Value row_of(const ScratchMatrix& block, Value row);
  void set_row(const ScratchMatrix& block, Value row, Value value);
  void clear(const ScratchMatrix& block, Value rows);

  Stretch whole(const Expr& variable);
  Stretch block_queries();
  /// How many of the first keys can be visible to any of the queries before `end_query`.
  Value visible_keys(Value end_query);

  /// Copies part of an operand, whose last two indices are `at`.
  void pack(int operand, const Indices& at, const Stretch& rows, const Stretch& columns,
            const ScratchMatrix& destination);
  void multiply(const BlockProduct& product, const ScratchMatrix& result);
  /// Runs `body` for `count` keys from `first`, with the query block's queries in the lanes, and
  /// with the rows of `products` standing for the products of the score function.
  void for_each_key(Value first, Value count, const ScratchMatrix& products,
                    const std::function<void(Value row)>& body);
  /// A tensor shaped like the scores, inside for_each_key.
  Value at_scores(const Tensor& tensor);

  void store_rows(int result, const ScratchMatrix& matrix, const Stretch& rows, const Expr& column);
  /// `block` has a row for each position of `column`. `spare` has room for its transpose.
  void store_query_block(int result, const ScratchMatrix& block, const Expr& column,
                         const ScratchMatrix& spare);

  /// Where the current query block starts.
  Value first_query_;
};

}  // namespace plait::cpu
