#include "plait/sorting.h"

#include <bit>
#include <limits>
#include <mutex>

#include "ops/core/core.h"
#include "ops/core/searching.h"
#include "runtime/builtins/externs.h"
#include "runtime/builtins/strings.h"

namespace plait {

using namespace ops;

namespace {

/// Whether a sort puts `x` before `y`.
Tensor precedes(const Tensor& x, const Tensor& y) {
  if (is_complex(x.dtype())) {
    const Tensor is_tied = logical_not(precedes(real(y), real(x)));
    return precedes(real(x), real(y)) | (is_tied & precedes(imag(x), imag(y)));
  }
  if (!is_float(x.dtype())) return less(x, y);
  return equal(x, x) & logical_not(less_equal(y, x));
}

/// For each string, how many of them all are smaller.
void rank_strings(std::span<const Array> inputs, std::span<const Array> outputs,
                  const Attributes& /*attributes*/) {
  std::vector<std::string_view> sorted(inputs[0].size());
  for (int64_t n = 0; n < std::ssize(sorted); ++n) sorted[n] = string_at(inputs[0], n);
  std::ranges::sort(sorted);
  for (int64_t n = 0; n < std::ssize(sorted); ++n) {
    const auto place = std::ranges::lower_bound(sorted, std::string_view(string_at(inputs[0], n)));
    Scalar::from_integer(place - sorted.begin(), DType::Int64).store(outputs[0].data(), n);
  }
}

/// Kernels cannot look into strings, so they sort these numbers instead.
Tensor string_ranks(const Tensor& x) {
  const std::string name = "plait.rank_strings";
  static std::once_flag once;
  std::call_once(once, register_host_function, name, rank_strings);
  return Node::make(Extern{name}, {x}, {{DType::Int64, shape_of(x)}})[0];
}

Tensor order_of_rows(const Tensor& x, bool descending) {
  if (x.dtype() == DType::String) return sorting_positions(string_ranks(x), descending);
  if (!is_complex(x.dtype())) return sorting_positions(x, descending);
  // The second sort is stable, so the first one settles its ties.
  const Tensor minor = sorting_positions(imag(x), descending);
  return take_along_axis(minor, sorting_positions(take_along_axis(real(x), minor), descending));
}

/// How many halvings find a place among `size` elements. One program serves all usual sizes.
int search_depth(const Expr& size) {
  if (size.constant()) return std::bit_width(static_cast<uint64_t>(size.offset()));
  return assume_at_least((int64_t{1} << 32) - 1, size) ? 32 : 62;
}

/// A vector with an extra first element, so that even an empty one can be read at position 0.
Tensor counted_from_one(const Tensor& x) { return pad_axis(x, 0, 1, 0, zeros({}, x.dtype())); }

/// How many elements of `sorted` come before each value, with or without its equals.
Tensor count_before(const Tensor& sorted, const Tensor& values, bool includes_equals) {
  const Expr& size = shape_of(sorted)[0];
  const Tensor table = counted_from_one(sorted);
  Tensor found = zeros(shape_of(values), DType::Int64);
  for (int bit = search_depth(size) - 1; bit >= 0; --bit) {
    const Tensor trial = minimum(found + size_value(int64_t{1} << bit), size_value(size));
    const Tensor element = take(table, trial, 0);
    found = includes_equals ? where(precedes(values, element), found, trial)
                            : where(precedes(element, values), trial, found);
  }
  return found;
}

constexpr int64_t ranking_block = 32;

/// The value that a sort puts last.
Tensor last_in_order(const Tensor& x, bool descending) {
  if (!descending && is_float(x.dtype())) {
    return scalar_like(x, std::numeric_limits<double>::quiet_NaN());
  }
  return constant(identity_of(descending ? MapOp::Maximum : MapOp::Minimum, x.dtype()));
}

/// The value along an axis that a sort puts first. NaN is the largest there, but wins a minimum.
/// The axis stays.
Tensor first_in_order(const Tensor& x, int axis, bool descending) {
  if (descending) return max_over(x, {axis});
  if (!is_float(x.dtype())) return min_over(x, {axis});
  return where(min_over(isnan(x), {axis}), last_in_order(x, false),
               min_over(where(isnan(x), infinity, x), {axis}));
}

/// The first `k` positions of a stable sort, each found by a search of what remains. That needs no
/// sort, and its vectors may run along any axis.
Tensor select_in_turn(const Tensor& x, int64_t k, int axis, bool descending) {
  Tensors chosen;
  Tensor remains = full(shape_of(x), constant(Scalar::from_integer(1, DType::Bool)));
  while (count(chosen) < k) {
    const Tensor best =
        first_in_order(where(remains, x, last_in_order(x, descending)), axis, descending);
    chosen.push_back(first_true(remains & is_same_value(x, best), axis));
    remains = remains & (positions(shape_of(x), axis) != chosen.back());
  }
  return concat_pieces(chosen, axis);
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

/// The first `k` positions of a stable sort along the last axis, which has at least that many.
/// The first k elements lie in the k blocks whose own first elements come first. So a reduction
/// rules out most of a long axis, and only the rest is sorted.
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
  const Tensor by_block = reshape(padded, joined(batch, {blocks, ranking_block}));
  const Tensor leaders = squeeze(first_in_order(by_block, last + 1, descending), last + 1);
  const Expr kept = minimum(k, blocks);
  // The blocks keep their original order, so that ties still go to the earlier element.
  const Tensor chosen = sort(narrow(argsort(leaders, last, descending), last, 0, kept));
  const Tensor candidates =
      reshape(expand_dims(chosen * ranking_block, -1) + positions({ranking_block}, 0),
              joined(batch, {kept * ranking_block}));
  const Tensor order = argsort(take_along_axis(padded, candidates), last, descending);
  return take_along_axis(candidates, narrow(order, last, 0, k));
}

Tensor top_positions(const Tensor& x, const Expr& k, int axis, bool largest) {
  constexpr int64_t most_searches = 4;
  constexpr int64_t longest_search = 1024;
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) {
    return narrow(argsort(x, axis, largest), axis, 0, k);
  }
  const int64_t searches = k.constant().value_or(0);
  if (searches > 0 && searches <= most_searches &&
      shape_of(x)[axis].bounds().high <= longest_search) {
    return select_in_turn(x, searches, axis, largest);
  }
  return swapaxes(leading_positions(swapaxes(x, axis, -1), k, largest), axis, -1);
}

}  // namespace

Tensor sort(const Tensor& x, int64_t axis, bool descending) {
  const int along = normalize_axis(axis, rank_of(x), "sort");
  // A backend can tell from this form that only the values are wanted.
  const Tensor rows = swapaxes(x, along, -1);
  return swapaxes(take_along_axis(rows, order_of_rows(rows, descending)), along, -1);
}

Tensor argsort(const Tensor& x, int64_t axis, bool descending) {
  const int along = normalize_axis(axis, rank_of(x), "sort");
  return swapaxes(order_of_rows(swapaxes(x, along, -1), descending), along, -1);
}

ValuesAndIndices top_k(const Tensor& x, const Size& k, int64_t axis, bool largest) {
  const int along = normalize_axis(axis, rank_of(x), "top_k");
  if (!assume_at_least(k.formula(), 0) || !assume_at_least(shape_of(x)[along], k.formula())) {
    fail<ArgumentError>("top_k: cannot take {} elements from axis {} of {}", k, along, type_of(x));
  }
  const Tensor indices = top_positions(x, k.formula(), along, largest);
  return {take_along_axis(x, indices, along), indices};
}

Tensor searchsorted(const Tensor& sorted, const Operand& values, const std::string& side,
                    const std::optional<Tensor>& sorter) {
  if (side != "left" && side != "right") {
    fail<ArgumentError>(R"(searchsorted: the side is "left" or "right", not {})", quote(side));
  }
  if (rank_of(sorted) != 1) {
    fail<ArgumentError>("searchsorted: expected a vector to search, got {}", type_of(sorted));
  }
  if (sorter && !std::ranges::equal(shape_of(*sorter), shape_of(sorted), assume_equal)) {
    fail<ArgumentError>("searchsorted: {} does not sort {}", type_of(*sorter), type_of(sorted));
  }
  const Tensors operands =
      promote({sorter ? take(sorted, *sorter) : sorted, values}, "searchsorted");
  return count_before(operands[0], operands[1], side == "right");
}

Tensor isin(const Operand& elements, const Operand& candidates, bool invert) {
  const Tensors operands = promote({elements, candidates}, "isin");
  const Tensor sorted = sort(flatten(operands[1]));
  const Tensor place = count_before(sorted, operands[0], true);
  const Tensor is_found =
      less(size_value(0), place) & equal(take(counted_from_one(sorted), place, 0), operands[0]);
  return invert ? logical_not(is_found) : is_found;
}

Unique unique_all(const Tensor& x) {
  const Tensor elements = flatten(x);
  const Expr& size = shape_of(elements)[0];
  const Tensor order = argsort(elements);
  const Tensor sorted = take(elements, order);
  const Tensor previous = narrow(counted_from_one(sorted), 0, 0, size);
  const Tensor is_first =
      equal(positions({size}, 0), size_value(0)) | logical_not(equal(sorted, previous));
  const Tensor starts = nonzero(is_first)[0];
  const Tensor numbers = cumulative_sum(is_first) - size_value(1);
  return {
      .values = take(sorted, starts),
      .indices = take(order, starts),
      .inverse_indices = reshape(index_put(zeros_like(order), {order}, numbers), shape_of(x)),
      .counts = pad_axis(starts, 0, -1, 1, size_value(size)) - starts,
  };
}

Tensor unique_values(const Tensor& x) { return unique_all(x).values; }

Tensor ops::is_same_value(const Tensor& x, const Tensor& y) {
  return is_float(x.dtype()) ? (x == y) | (isnan(x) & isnan(y)) : x == y;
}

DistinctRows DistinctRows::in_order_of_appearance() const {
  const Tensor order = argsort(firsts);
  return {take(firsts, order, 0), take(counts, order, 0), take(argsort(order), numbers, 0)};
}

DistinctRows ops::distinct_rows(const Tensor& matrix) {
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

}  // namespace plait
