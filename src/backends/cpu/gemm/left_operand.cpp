#include "backends/cpu/gemm/left_operand.h"

#include <set>

#include "graph/primitives.h"
#include "graph/rows.h"
#include "kernel/elements.h"

namespace plait::cpu {
namespace {

using namespace kernel;

/// What a row might be runs of, longest first: all of it, and what `indices` divide k by.
std::vector<Expr> possible_run_lengths(const Product& product, const std::vector<Expr>& indices,
                                       int alignment) {
  // Shorter runs cost more to look up than to copy.
  constexpr int64_t shortest_run = 3;
  std::vector<Expr> lengths{product.depth};
  if (product.depth.constant().value_or(0) <= 1) return lengths;
  std::set<int64_t, std::greater<>> divisors;
  for (const Expr& index : indices) {
    for (const int64_t divisor : divisors_of(index, product.k.atom()->id)) {
      divisors.insert(divisor);
    }
  }
  for (const int64_t length : divisors) {
    const bool is_whole = product.depth.offset() % length == 0 && length % alignment == 0;
    if (is_whole && length >= shortest_run) lengths.emplace_back(length);
  }
  return lengths;
}

}  // namespace

LeftOperand::LeftOperand(const Product& product, int alignment)
    : product_(product),
      dtype_(product.k_at_once > 1 ? product.node.inputs[0].dtype() : product.form.accumulator),
      run_(product.depth) {
  std::optional<PaddedRead> source =
      PaddedRead::of(product.evaluator, product.node.inputs[0], product.left_indices());
  if (!source || source->input.dtype() != dtype_) return;
  const std::vector<Expr> indices = joined({source->offset}, source->conditions);
  for (const Expr& length : possible_run_lengths(product, indices, alignment)) {
    if (!divide_into_runs(*source, length)) continue;
    const bool is_even =
        product.row.constant() || stride_of(source->offset, product.row.atom()->id);
    is_indirect_ = length != product.depth || !is_even || !source->conditions.empty();
    run_ = length;
    if (is_indirect_) share_table_among_matrices(*source);
    source_ = std::move(source);
    return;
  }
}

bool LeftOperand::divide_into_runs(PaddedRead& source, const Expr& length) {
  if (product_.k.constant()) return true;
  run_number_ =
      product_.space.variable(length == product_.depth ? 1 : floor_divide(product_.depth, length));
  const Expr within = product_.space.variable(length);
  PaddedRead start = source.with(product_.k, run_number_ * length + within);
  start.offset = start.offset - within;
  if (start.depends_on(within)) return false;
  source = start;
  return true;
}

/// Filling the table costs as much as the products of a narrow group. The run of the fill grows by
/// the distance between the matrices, so they must lie close together.
void LeftOperand::share_table_among_matrices(PaddedRead& source) {
  constexpr int64_t farthest_matrix = 1 << 13;
  PaddedRead first = source;
  for (const Expr& matrix : product_.batch) first = first.with(matrix, 0);
  const PaddedRead apart{source.input, source.offset - first.offset};
  const Interval distance = apart.offset.bounds();
  if (first.conditions != source.conditions || apart.depends_on(product_.row) ||
      apart.depends_on(run_number_) || distance.low < 0 || distance.high > farthest_matrix) {
    return;
  }
  matrix_offset_ = apart.offset;
  source = first;
}

/// A strip's rows are a little longer than they need be, so that they do not compete for sets of
/// the cache.
int64_t LeftOperand::strip_stride() const {
  return align_up(sizes_.k_block, product_.tile.width) + product_.tile.width;
}

void LeftOperand::reserve(const BlockSizes& sizes, KernelWriter& writer) {
  sizes_ = sizes;
  Builder& builder = product_.builder;
  if (is_packed())
    strip_ = writer.reserve_scratch(memory_type(dtype_), strip_rows * strip_stride());
  if (!is_indirect_) return;
  indirection_table_ =
      writer.reserve_scratch(DType::Int64, extents_of({run_number_})[0] * sizes.rows);
  tabled_rows_ = builder.variable(builder.integer(-1));
  const PaddedRead& source = source_.value();
  if (source.conditions.empty()) return;
  Evaluator& evaluator = product_.evaluator;
  fill_offset_ = reserve_fill(writer, product_.space, evaluator.pointer(source.input),
                              to_memory(evaluator.element(source.fill, {}), dtype_),
                              run_ + matrix_offset_.bounds().high);
}

/// Neighbouring tasks take other columns of the same rows, and so can use the same table.
void LeftOperand::start_task(const Block& block) {
  if (!is_indirect_) return;
  Builder& builder = product_.builder;
  const Expr matrix =
      shares_table() ? 0 : flatten_index(product_.batch, extents_of(product_.batch));
  const Value rows = product_.space.value(matrix * product_.rows) + block.rows.first;
  builder.when(!equal(builder.read(tabled_rows_), rows), [&] { fill_indirection_table(block); });
  builder.write(tabled_rows_, rows);
}

void LeftOperand::fill_indirection_table(const Block& block) {
  IndexSpace& space = product_.space;
  Builder& builder = product_.builder;
  builder.loop(block.rows.count, [&](Value row) {
    space.bind(product_.row, block.rows.first + row);
    space.for_each({run_number_}, [&] {
      builder.store({indirection_table_, space.value(run_number_ * sizes_.rows) + row},
                    table_entry(space, source_.value(), fill_offset_));
    });
  });
}

void LeftOperand::for_each_strip(const Block& block,
                                 const std::function<void(Value, Value)>& body) {
  Builder& builder = product_.builder;
  if (!is_packed()) return body(builder.integer(0), block.rows.count);
  builder.loop(builder.integer(0), block.rows.count, strip_rows, [&](Value start) {
    const Stretch rows{product_.row, block.rows.first + start,
                       at_most(block.rows.count - start, strip_rows)};
    pack(
        product_.space, product_.evaluator,
        {product_.node.inputs[0], product_.left_indices(), rows, block.k},
        product_.target.lanes(dtype_), product_.tile.width,
        [&](Value row, Value k) -> Address { return {strip_, row * strip_stride() + k}; },
        dtype_ == DType::BFloat16 ? PackedForm::BFloat16 : PackedForm::Values);
    body(start, rows.count);
  });
}

void LeftOperand::for_each_run(const Block& block, const Tile& tile,
                               const std::function<void(Value, Value, const Locator&)>& body) {
  IndexSpace& space = product_.space;
  Builder& builder = product_.builder;
  const Value zero = builder.integer(0);
  const auto one_run = [&](Value pointer, Value first, Value k_count, const auto& start_of_row) {
    const Values starts = map_each(sequence(0, tile.height), start_of_row);
    body(first, k_count, [&](int row, Value k) -> Address { return {pointer, starts[row] + k}; });
  };
  if (is_packed()) {
    return one_run(strip_, zero, block.k.count,
                   [&](int row) { return tile.in_strip * strip_stride() + row * strip_stride(); });
  }
  const Value input = product_.evaluator.pointer(source_.value().input);
  if (!is_indirect_) {
    return one_run(input, zero, block.k.count, [&](int row) {
      space.bind(product_.row, block.rows.first + tile.in_block + row);
      return space.value(source_.value().offset) + block.k.first;
    });
  }
  const auto indirect_run = [&](Value first, Value k_count, Value number, Value skipped) {
    const Value entries = number * space.value(sizes_.rows) + tile.in_block;
    const Value beyond = skipped + space.value(matrix_offset_);
    one_run(input, first, k_count, [&](int row) {
      return builder.reload({}, {indirection_table_, entries + row}) + beyond;
    });
  };
  if (run_number_.constant()) return indirect_run(zero, block.k.count, zero, block.k.first);
  const int64_t length = run_.offset();
  const Value number = block.k.first / length;
  if (length > sizes_.k_block) {
    return indirect_run(zero, block.k.count, number, block.k.first % length);
  }
  builder.loop(block.k.count / length, [&](Value run) {
    indirect_run(run * length, builder.integer(length), number + run, zero);
  });
}

void LeftOperand::prefetch_strip(const Block& block, const Tile& tile, Value next_k, Value share,
                                 Value shares) {
  Builder& builder = product_.builder;
  const Value next_strip = tile.in_block - tile.in_strip + strip_rows;
  const Value has_next = next_strip < block.rows.count;
  const Stretch rows{product_.row,
                     block.rows.first + select(has_next, next_strip, builder.integer(0)),
                     builder.integer(strip_rows)};
  const Stretch k_range{product_.k, select(has_next, block.k.first, next_k),
                        builder.integer(sizes_.k_block)};
  prefetch(product_.space, product_.evaluator,
           {product_.node.inputs[0], product_.left_indices(), rows, k_range}, share, shares);
}

}  // namespace plait::cpu
