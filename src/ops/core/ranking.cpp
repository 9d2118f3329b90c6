#include <limits>

#include "ops/core/core.h"
#include "plait/sorting.h"

namespace plait::ops {

namespace {

constexpr int64_t ranking_block = 32;

/// The value that a sort puts last.
Tensor last_in_order(const Tensor& x, bool descending) {
  if (!descending && is_float(x.dtype())) {
    return scalar_like(x, std::numeric_limits<double>::quiet_NaN());
  }
  return constant(identity_of(descending ? MapOp::Maximum : MapOp::Minimum, x.dtype()));
}

/// The value of each row that a sort puts first. NaN is the largest there, but wins a minimum.
Tensor first_in_order(const Tensor& rows, bool descending) {
  if (descending) return max(rows, -1);
  if (!is_float(rows.dtype())) return min(rows, -1);
  return where(all(isnan(rows), -1), last_in_order(rows, false),
               min(where(isnan(rows), infinity, rows), -1));
}

/// A stable sort by each column, from the last to the first.
Tensor lexicographic_order(const Tensor& matrix) {
  const Shape& shape = shape_of(matrix);
  if (shape[1] == 1) return argsort(squeeze(matrix, 1));
  const Round sort_by_column = [&](const Tensor& round, const Tensors& order) -> Tensors {
    const Tensor column = take(matrix, size_value(shape[1] - 1) - round, 1);
    return {take(order[0], argsort(take(column, order[0], 0)), 0)};
  };
  return repeat_rounds(shape[1], {positions({shape[0]}, 0)}, sort_by_column)[0];
}

}  // namespace

// The first k elements lie in the k blocks whose own first elements come first. So a reduction
// rules out most of a long axis, and only the rest is sorted.
Tensor leading_positions(const Tensor& x, const Expr& k, bool descending) {
  const int last = rank_of(x) - 1;
  const Expr& length = shape_of(x)[last];
  const Expr blocks = ceil_divide(length, ranking_block);
  if (length.bounds().high / ranking_block / 2 <= std::max<int64_t>(k.bounds().low, 2)) {
    return narrow(argsort(x, last, descending), last, 0, k);
  }
  const Shape batch = part(shape_of(x), 0, last);
  const Tensor padded =
      pad_axis(x, last, 0, blocks * ranking_block - length, last_in_order(x, descending));
  const Tensor leaders =
      first_in_order(reshape(padded, joined(batch, {blocks, ranking_block})), descending);
  const Expr kept = minimum(k, blocks);
  // The blocks keep their original order, so that ties still go to the earlier element.
  const Tensor chosen = sort(narrow(argsort(leaders, last, descending), last, 0, kept));
  const Tensor candidates =
      reshape(expand_dims(chosen * ranking_block, -1) + positions({ranking_block}, 0),
              joined(batch, {kept * ranking_block}));
  const Tensor order = argsort(take_along_axis(padded, candidates), last, descending);
  return take_along_axis(candidates, narrow(order, last, 0, k));
}

Tensor is_same_value(const Tensor& x, const Tensor& y) {
  return is_float(x.dtype()) ? (x == y) | (isnan(x) & isnan(y)) : x == y;
}

DistinctRows DistinctRows::in_order_of_appearance() const {
  const Tensor order = argsort(firsts);
  return {take(firsts, order, 0), take(counts, order, 0), take(argsort(order), numbers, 0)};
}

DistinctRows distinct_rows(const Tensor& matrix) {
  const Expr& size = shape_of(matrix)[0];
  const Tensor order = lexicographic_order(matrix);
  const Tensor place = positions({size}, 0);
  const Tensor sorted = take(matrix, order, 0);
  const Tensor previous = take(sorted, maximum(place - 1, 0), 0);
  const Tensor is_first = (place == 0) | !all(is_same_value(sorted, previous), 1);
  const Tensor starts = nonzero(is_first)[0];
  return {.firsts = take(order, starts, 0),
          .counts = pad_axis(starts, 0, -1, 1, size_value(size)) - starts,
          .numbers = index_put(zeros_like(order), {order}, cumulative_sum(is_first) - 1)};
}

}  // namespace plait::ops
