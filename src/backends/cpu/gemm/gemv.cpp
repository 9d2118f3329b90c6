#include "backends/cpu/gemm/gemv.h"

#include "backends/work.h"

// If the operand is contiguous along K, as a linear layer's weights are, each result is a dot
// product with the lanes along K. If it is contiguous along its columns, each row is scaled and
// added to sums that stay in the first cache. Either way a result's terms are added in an order
// that depends on neither the number of rows nor that of the threads.

namespace plait::cpu {
namespace {

using namespace kernel;

constexpr int gemv_rows = 4;
/// A sum starts afresh after this many terms in each lane, which bounds its rounding error.
constexpr int terms_per_k_block = 256;
/// Runs of a page or more keep the hardware's prefetcher going.
constexpr int64_t widest_block = 1024;
/// This many rows of the operand are added for each load and store of a sum.
constexpr int k_together = 8;
constexpr int columns_ahead = 4;

}  // namespace

Gemv::Gemv(const Product& product, RowTile row_tile, const Expr& threads)
    : product_(product),
      space_(product.space),
      builder_(product.builder),
      row_tile_(std::move(row_tile)),
      type_{product.form.accumulator, product.target.lanes(product.form.accumulator)},
      order_(find_order()),
      block_columns_(choose_block_columns(threads)),
      column_block_(space_.variable(ceil_divide(product.columns, block_columns_))) {}

Gemv::Order Gemv::find_order() const {
  const auto is_contiguous = [&](int operand, const Indices& at, const Expr& variable) {
    const auto reads = product_.evaluator.reads(product_.node.inputs[operand], at);
    return !reads.empty() && std::ranges::all_of(reads, [&](const Evaluator::Read& read) {
      return space_.is_contiguous(read.offset, variable, type_.lanes);
    });
  };
  if (product_.form.layout.is_packed() || !is_float(type_.dtype) ||
      product_.rows.bounds().low > gemv_rows || product_.columns.bounds().high < type_.lanes) {
    return Order::Neither;
  }
  const Indices at = product_.right_indices();
  if (is_contiguous(1, at, product_.column)) return Order::AlongColumns;
  const bool has_dot_products = product_.depth.bounds().high >= type_.lanes &&
                                is_contiguous(1, at, product_.k) &&
                                is_contiguous(0, product_.left_indices(), product_.k);
  return has_dot_products ? Order::AlongK : Order::Neither;
}

Expr Gemv::choose_block_columns(const Expr& threads) const {
  if (order_ != Order::AlongColumns) return type_.lanes;
  const Expr vectors = ceil_divide(product_.columns, type_.lanes);
  const Expr blocks = maximum(ceil_divide(product_.columns, threads * widest_block), 1) * threads;
  return maximum(ceil_divide(vectors, blocks), 1) * type_.lanes;
}

Expr Gemv::applies() const {
  return order_ == Order::Neither ? 0 : flag_of(gemv_rows + 1 - product_.rows);
}

void Gemv::reserve(KernelWriter& writer) {
  partial_sums_ = writer.reserve_scratch(type_.dtype, gemv_rows * widest_block);
  totals_ = writer.reserve_scratch(type_.dtype, gemv_rows * widest_block);
}

Address Gemv::place(Value buffer, Value row, Value offset) const {
  return {buffer, row * widest_block + offset};
}

/// The last row stands in for any past it.
Value Gemv::left(int row) const {
  const Value last = space_.value(row_tile_.rows - 1);
  space_.bind(product_.row, space_.value(row_tile_.first) + at_most(builder_.integer(row), last));
  return convert(product_.evaluator.element(product_.node.inputs[0], product_.left_indices()),
                 type_.dtype);
}

Value Gemv::right() const {
  return convert(product_.evaluator.element(product_.node.inputs[1], product_.right_indices()),
                 type_.dtype);
}

/// Several rows keep the multipliers busy for so long that the hardware alone fetches too late.
void Gemv::prefetch_right(Value k, Value column) const {
  space_.bind(product_.k, k);
  space_.bind(product_.column, column);
  const Indices at = product_.right_indices();
  for (const auto& read : product_.evaluator.reads(product_.node.inputs[1], at))
    product_.evaluator.prefetch(read);
}

/// Writes `body` for each height of tile that the rows may call for.
void Gemv::for_each_height(const std::function<void(int)>& body) const {
  if (row_tile_.rows.constant()) return body(static_cast<int>(row_tile_.rows.offset()));
  const Value rows = space_.value(row_tile_.rows);
  builder_.when(equal(rows, 1), [&] { body(1); });
  builder_.when(rows > 1, [&] { body(gemv_rows); });
}

void Gemv::write_task(const Epilogue& epilogue) {
  order_ == Order::AlongK ? write_dot_products(epilogue) : write_scaled_rows(epilogue);
}

/// A task has a vector of results in each row, and so a square of partial sums.
void Gemv::write_dot_products(const Epilogue& epilogue) {
  const int lanes = type_.lanes;
  const Value first = space_.value(column_block_ * lanes);
  const Value rows = space_.value(row_tile_.rows);
  const Value depth = space_.value(product_.depth);
  const Value zero = builder_.integer(0);
  builder_.loop(rows, [&](Value row) {
    builder_.store(place(totals_, row, zero), builder_.splat(0, type_));
  });
  builder_.loop(zero, depth, int64_t{terms_per_k_block} * lanes, [&](Value begin) {
    builder_.rarely(begin > 0, [&] { builder_.poll(); });
    const Value end = at_most(begin + terms_per_k_block * lanes, depth);
    for_each_height([&](int height) {
      // Eight to twelve sums hide the latency of a multiply-add, and leave registers for the rest.
      const int width = std::min(lanes, height == 1 ? 8 : height <= 3 ? 4 : 2);
      builder_.loop(zero, builder_.integer(lanes), width, [&](Value column) {
        sweep_k(height, first, map_each(sequence(0, width), [&](int n) { return column + n; }),
                begin, end);
      });
    });
    builder_.loop(rows, [&](Value row) {
      const Value sums = sum_each(map_each(sequence(0, lanes), [&](int n) {
        return builder_.reload(type_,
                               place(partial_sums_, row, builder_.integer(int64_t{n} * lanes)));
      }));
      const Address total = place(totals_, row, zero);
      builder_.store(total, builder_.reload(type_, total) + sums);
    });
  });
  builder_.loop(rows, [&](Value row) {
    epilogue(row, first, builder_.reload(type_, place(totals_, row, zero)));
  });
}

/// `columns` count from `first_column`. The last column stands in for any past it.
void Gemv::sweep_k(int height, Value first_column, const Values& columns, Value begin, Value end) {
  const Value zero = builder_.splat(0, type_);
  const int width = count(columns);
  const Values sums =
      map_each(sequence(0, height * width), [&](int) { return builder_.variable(zero); });
  const auto add_terms = [&] {
    const Values lefts =
        map_each(sequence(0, height), [&](int row) { return space_.masked(left(row), zero); });
    for (int n = 0; n < width; ++n) {
      space_.bind(product_.column,
                  at_most(first_column + columns[n], space_.value(product_.columns - 1)));
      const Value factor = space_.masked(right(), zero);
      for (int row = 0; row < height; ++row) {
        const Value sum = sums[row * width + n];
        builder_.write(sum, multiply_add(lefts[row], factor, builder_.read(sum)));
      }
    }
  };
  const Value whole_end = end & -type_.lanes;
  builder_.loop(begin, whole_end, type_.lanes, [&](Value k) {
    for (int n = 0; n < width && height > 1; ++n)
      prefetch_right(k, first_column + columns[n] + columns_ahead);
    space_.with_lanes(product_.k, k, type_.lanes, /*is_partial=*/false, add_terms);
  });
  if (modulo(product_.depth, type_.lanes) != 0) {
    builder_.when(whole_end < end, [&] {
      space_.with_lanes(product_.k, whole_end, type_.lanes, /*is_partial=*/true, add_terms);
    });
  }
  for (int n = 0; n < count(sums); ++n) {
    builder_.store(
        place(partial_sums_, builder_.integer(n / width), columns[n % width] * type_.lanes),
        builder_.read(sums[n]));
  }
}

void Gemv::write_scaled_rows(const Epilogue& epilogue) {
  const Value first = space_.value(column_block_ * block_columns_);
  const Stretch columns{
      product_.column, first,
      at_most(space_.value(product_.columns) - first, space_.value(block_columns_))};
  const Value depth = space_.value(product_.depth);
  const Value zero = builder_.integer(0);
  const auto for_each_sum = [&](Value rows, const std::function<void(Value, Value)>& body) {
    builder_.loop(rows, [&](Value row) {
      builder_.loop(zero, columns.count, type_.lanes, [&](Value column) { body(row, column); });
    });
  };
  const auto clear = [&](Value buffer, Value rows) {
    for_each_sum(rows, [&](Value row, Value column) {
      builder_.store(place(buffer, row, column), builder_.splat(0, type_));
    });
  };
  const Value rows = space_.value(row_tile_.rows);
  clear(totals_, rows);
  builder_.loop(zero, depth, terms_per_k_block, [&](Value begin) {
    builder_.rarely(equal(begin % (32 * terms_per_k_block), 31 * terms_per_k_block),
                    [&] { builder_.poll(); });
    const Value end = at_most(begin + terms_per_k_block, depth);
    const Value whole_end = end & -k_together;
    for_each_height([&](int height) {
      clear(partial_sums_, builder_.integer(height));
      const int k_count = height <= 2 ? k_together : k_together / 2;
      builder_.loop(begin, whole_end, k_count,
                    [&](Value k) { add_scaled_rows(height, columns, k, k_count); });
      if (modulo(product_.depth, k_together) == 0) return;
      builder_.loop(whole_end, end, 1, [&](Value k) { add_scaled_rows(height, columns, k, 1); });
    });
    for_each_sum(rows, [&](Value row, Value column) {
      const Address total = place(totals_, row, column);
      builder_.store(total, builder_.reload(type_, total) +
                                builder_.reload(type_, place(partial_sums_, row, column)));
    });
  });
  for_each_sum(rows, [&](Value row, Value column) {
    epilogue(row, first + column, builder_.reload(type_, place(totals_, row, column)));
  });
}

void Gemv::add_scaled_rows(int height, const Stretch& columns, Value first_k, int k_count) {
  const Values lefts = map_each(sequence(0, height * k_count), [&](int n) {
    space_.bind(product_.k, first_k + n % k_count);
    return broadcast(left(n / k_count), type_.lanes);
  });
  builder_.loop(builder_.integer(0), columns.count, type_.lanes, [&](Value column) {
    for (int n = 0; n < k_count && height > 1; ++n)
      prefetch_right(first_k + k_count + n, columns.first + column);
    space_.for_one_vector(product_.column, columns.first + column, type_.lanes, [&] {
      const Values factors = map_each(sequence(0, k_count), [&](int n) {
        space_.bind(product_.k, first_k + n);
        return right();
      });
      for (int row = 0; row < height; ++row) {
        const Address address = place(partial_sums_, builder_.integer(row), column);
        Value sum = builder_.reload(type_, address);
        for (int n = 0; n < k_count; ++n)
          sum = multiply_add(lefts[row * k_count + n], factors[n], sum);
        builder_.store(address, sum);
      }
    });
  });
}

}  // namespace plait::cpu
