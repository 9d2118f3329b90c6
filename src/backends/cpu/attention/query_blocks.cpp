#include "backends/cpu/attention/query_blocks.h"

#include <limits>

#include "backends/attention.h"
#include "graph/rows.h"
#include "kernel/elements.h"

namespace plait::cpu {
namespace {

using namespace kernel;

Expr padded(const Expr& size, int multiple) { return ceil_divide(size, multiple) * multiple; }

}  // namespace

Address ScratchMatrix::at(Value row, Value column) const {
  const Value down = row * row_stride;
  const Value across = column * column_stride;
  // Adding what changes least often first lets that step move out of the loop.
  const bool is_row_outer = row.builder->depth(row) <= row.builder->depth(column);
  return {pointer, is_row_outer ? start + down + across : start + across + down};
}

ScratchMatrix ScratchMatrix::from_row(Value row) const {
  return {pointer, start + row * row_stride, row_stride, column_stride};
}

ScratchMatrix ScratchMatrix::from_column(Value column) const {
  return transposed().from_row(column).transposed();
}

ScratchMatrix QueryBlockWriter::reserve_matrix(const Expr& rows, const Expr& columns) {
  const Expr stride = padded(columns, tile_.width);
  return {kernel_.reserve_scratch(type_.dtype, padded(rows, target_.lanes(type_.dtype)) * stride),
          builder_.integer(0), space_.value(stride), builder_.integer(1)};
}

Value QueryBlockWriter::row_of(const ScratchMatrix& block, Value row) {
  return builder_.reload(type_, block.at(row, builder_.integer(0)));
}

void QueryBlockWriter::set_row(const ScratchMatrix& block, Value row, Value value) {
  builder_.store(block.at(row, builder_.integer(0)), broadcast(value, tile_.width));
}

void QueryBlockWriter::clear(const ScratchMatrix& block, Value rows) {
  builder_.loop(builder_.integer(0), rows * block.row_stride, tile_.width, [&](Value offset) {
    builder_.store({block.pointer, block.start + offset}, builder_.splat(0, type_));
  });
}

Stretch QueryBlockWriter::whole(const Expr& variable) {
  return {variable, builder_.integer(0), space_.value(extents_of({variable})[0])};
}

Stretch QueryBlockWriter::block_queries() {
  return {query_, first_query_, at_most(space_.value(queries_) - first_query_, tile_.width)};
}

Value QueryBlockWriter::visible_keys(Value end_query) {
  // Rounded up, so that a block stays as whole as the keys are.
  return plait::visible_keys(space_, scores_, joined(batch_, {query_, key_}), end_query,
                             tile_unrolling);
}

void QueryBlockWriter::pack(int operand, const Indices& at, const Stretch& rows,
                            const Stretch& columns, const ScratchMatrix& destination) {
  cpu::pack(space_, evaluator_, {node_.inputs[operand], joined(batch_, at), rows, columns},
            target_.lanes(type_.dtype), tile_.width,
            [&](Value row, Value column) { return destination.at(row, column); });
}

void QueryBlockWriter::multiply(const BlockProduct& product, const ScratchMatrix& result) {
  for_each_tile(tile_, product.rows, [&](Value first, int height) {
    const ScratchMatrix tile = product.left.from_row(first);
    const ScratchMatrix sums = result.from_row(first);
    const Values start = map_each(sequence(0, height), [&](int row) {
      return product.start ? product.start(row_of(sums, builder_.integer(row)))
                           : builder_.splat(0, type_);
    });
    const bool is_whole = modulo(product.extent, tile_unrolling) == 0;
    const TileSums totals(start);
    for_each_k_unrolled(
        {builder_.integer(0), product.steps, is_whole, 1, tile_.unrolling}, [&](Value step) {
          const auto left = [&](int row) {
            return builder_.reload({type_.dtype}, tile.at(builder_.integer(row), step));
          };
          totals.add(left, row_of(product.right, step));
        });
    const Values found = totals.values();
    for (int row = 0; row < height; ++row) set_row(sums, builder_.integer(row), found[row]);
  });
}

void QueryBlockWriter::for_each_key(Value first, Value count, const ScratchMatrix& products,
                                    const std::function<void(Value)>& body) {
  const Tensor& tensor = score_arguments_[0];
  space_.for_one_vector(query_, first_query_, tile_.width, [&] {
    builder_.loop(count, [&](Value row) {
      space_.bind(key_, first + row);
      evaluator_.supply(tensor, apply_map(MapOp::Cast, {row_of(products, row)}, tensor.dtype()));
      body(row);
    });
  });
}

Value QueryBlockWriter::at_scores(const Tensor& tensor) {
  return broadcast(evaluator_.element(tensor, joined(batch_, {query_, key_})), tile_.width);
}

void QueryBlockWriter::store_rows(int result, const ScratchMatrix& matrix, const Stretch& rows,
                                  const Expr& column) {
  builder_.loop(rows.count, [&](Value row) {
    space_.bind(rows.variable, rows.first + row);
    const Expr start = space_.variable(std::numeric_limits<int32_t>::max());
    space_.bind(start, matrix.from_row(row).start);
    space_.for_each_vector(column, target_.lanes(type_.dtype), [&] {
      evaluator_.store(result, joined(batch_, {rows.variable, column}),
                       space_.reload(type_.dtype, matrix.pointer, start + column));
    });
  });
}

void QueryBlockWriter::store_query_block(int result, const ScratchMatrix& block, const Expr& column,
                                         const ScratchMatrix& spare) {
  const int side = target_.lanes(type_.dtype);
  const Value zero = builder_.integer(0);
  builder_.loop(zero, whole(column).count, side, [&](Value row) {
    builder_.loop(zero, builder_.integer(tile_.width), side, [&](Value lane) {
      const Values square = transpose(map_each(sequence(0, side), [&](int n) {
        return builder_.reload({type_.dtype, side}, block.at(row + n, lane));
      }));
      for (int n = 0; n < side; ++n) builder_.store(spare.at(lane + n, row), square[n]);
    });
  });
  store_rows(result, spare, block_queries(), column);
}

}  // namespace plait::cpu
