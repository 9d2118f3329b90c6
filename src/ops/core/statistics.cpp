#include "plait/statistics.h"

#include "ops/core/core.h"
#include "plait/sorting.h"
#include "plait/transforms.h"
#include "trace/staging.h"

namespace plait {

using namespace ops;

namespace {

/// One more than the largest of some integers, or 0.
Expr size_for_numbers(const Tensor& numbers) {
  return size_from_data(max(concat({flatten(numbers) + 1, zeros({1}, DType::Int64)}, 0)));
}

Tensor histogram_edges(const Tensor& x, const Operand& bins,
                       const std::optional<std::pair<Operand, Operand>>& range) {
  const std::optional<Expr> number = plain_integer(bins);
  if (!number) {
    Tensor edges = to_tensor(bins);
    if (rank_of(edges) == 1 && assume_at_least(shape_of(edges)[0], 2)) return edges;
    fail<ArgumentError>("histogram: bins must be a number or at least two edges, not {}",
                        type_of(edges));
  }
  if (!assume_at_least(*number, 1)) fail<ArgumentError>("histogram: there are {} bins", *number);
  const bool has_elements = assume_at_least(shape_of(x)[0], 1);
  const auto end = [&](const Operand& value) { return to_tensor(value, DType::Float64); };
  const Tensor low = end(range ? range->first : has_elements ? Operand(min(x)) : 0);
  const Tensor high = end(range ? range->second : has_elements ? Operand(max(x)) : 1);
  require(isfinite(low) & isfinite(high) & (low <= high),
          "histogram: the range must be finite, and must not descend");
  const Tensor margin = cast(low == high, DType::Float64) * 0.5;
  return cast(linspace(low - margin, high + margin, *number + 1, DType::Float64),
              inexact(x).dtype());
}

}  // namespace

Tensor isclose(const Operand& x, const Operand& y, double rtol, double atol, bool equal_nan) {
  const Tensors given = promote({x, y}, "isclose");
  // Float32 would round integers.
  const Tensors both = map_each(given, [](const Tensor& value) {
    return is_inexact(value.dtype()) ? widen(value) : cast(value, DType::Float64);
  });
  const Tensor is_near = (abs(both[0] - both[1]) <= abs(both[1]) * rtol + atol) & isfinite(both[1]);
  const Tensor is_close = is_near | (given[0] == given[1]);
  return equal_nan ? is_close | (isnan(both[0]) & isnan(both[1])) : is_close;
}

Tensor allclose(const Operand& x, const Operand& y, double rtol, double atol, bool equal_nan) {
  return all(isclose(x, y, rtol, atol, equal_nan));
}

Tensor quantile(const Tensor& x, const Operand& q, const Axes& axis, bool keepdims) {
  const Tensor values = as_real_float(x, "quantile");
  const std::vector<int> reduced =
      normalize_axes(listed_axes(axis, rank_of(x)), rank_of(x), "quantile");
  std::vector<int> kept = sequence(0, rank_of(x));
  std::erase_if(kept, [&](int n) { return contains(reduced, n); });
  const Expr size = element_count(pick(shape_of(x), reduced));
  const std::vector<int> order = joined(reduced, kept);
  const Tensor lines = reshape(permute(widen(values), {order.begin(), order.end()}),
                               joined({size}, pick(shape_of(x), kept)));
  const Tensor share = to_tensor(q, DType::Float64);
  Shape shape = keepdims ? shape_of(x) : pick(shape_of(x), kept);
  for (const int n : keepdims ? reduced : std::vector<int>()) shape[n] = 1;
  shape = joined(shape_of(share), shape);
  constexpr double undefined = std::numeric_limits<double>::quiet_NaN();
  if (!assume_at_least(size, 1)) return full(shape, undefined, values.dtype());

  const Tensor sorted = sort(lines, 0);
  const Tensor is_valid = (share >= 0) & (share <= 1);
  const Tensor place = where(is_valid, share, 0) * Size(size - 1);
  const Tensor below = take(sorted, cast(floor(place), DType::Int64), 0);
  const Tensor above = take(sorted, cast(ceil(place), DType::Int64), 0);
  const Tensor weight =
      reshape(cast(where(is_valid, place - floor(place), undefined), lines.dtype()),
              joined(shape_of(share), Shape(kept.size(), 1)));
  // An infinite neighbour must not count where its weight is 0.
  const Tensor mixed = where(weight == 0, below, below * (1 - weight) + above * weight);
  const Tensor last = squeeze(narrow(sorted, 0, size - 1, 1), 0);
  return cast(reshape(where(isnan(last), last, mixed), shape), values.dtype());
}

Tensor median(const Tensor& x, const Axes& axis, bool keepdims) {
  return quantile(x, 0.5, axis, keepdims);
}

Tensor segment_sum(const Tensor& data, const Tensor& segment_ids,
                   const std::optional<Size>& num_segments) {
  const Tensor numbers = as_int64(segment_ids, "segment_sum");
  if (rank_of(data) == 0) fail<ArgumentError>("segment_sum: {} has no rows", type_of(data));
  check_shape(numbers, {shape_of(data)[0]}, "segment_sum", "segment_ids");
  const Expr size =
      num_segments ? checked_shape({*num_segments}, "segment_sum")[0] : size_for_numbers(numbers);
  return index_put(zeros_of({data.dtype(), joined({size}, part(shape_of(data), 1))}),
                   {without_wrapping(numbers, size)}, data, /*accumulate=*/true);
}

Tensor bincount(const Tensor& x, const std::optional<Tensor>& weights, const Size& minlength,
                const std::optional<Size>& length) {
  const Tensor numbers = as_int64(x, "bincount");
  if (rank_of(x) != 1) fail<ArgumentError>("bincount: expected a vector, got {}", type_of(x));
  if (weights) check_shape(*weights, shape_of(x), "bincount", "weights");
  const Expr size = length ? length->formula() : size_for_numbers(numbers);
  const Tensor terms =
      weights ? cast(*weights, summation_type(weights->dtype())) : ones_like(numbers);
  return segment_sum(terms, numbers, maximum(size, checked_shape({minlength}, "bincount")[0]));
}

Histogram histogram(const Tensor& x, const Operand& bins,
                    const std::optional<std::pair<Operand, Operand>>& range,
                    const std::optional<Tensor>& weights, bool density) {
  if (weights) check_shape(*weights, shape_of(x), "histogram", "weights");
  as_real_float(x, "histogram");
  const Tensor elements = flatten(x);
  const Tensor edges = histogram_edges(elements, bins, range);
  const Expr number = shape_of(edges)[0] - 1;
  // The first and the last slot take what lies outside.
  const Tensor slots = searchsorted(edges, elements, "right");
  const Tensor is_at_end = elements == narrow(edges, 0, number, 1);
  const Tensor sums =
      bincount(where(is_at_end, Size(number), slots),
               weights ? std::optional(flatten(*weights)) : std::nullopt, 0, number + 2);
  const Tensor counts = narrow(sums, 0, 1, number);
  return {density ? counts / diff(inexact(edges)) / sum(counts) : counts, edges};
}

Tensor interp(const Operand& x, const Tensor& xp, const Tensor& fp,
              const std::optional<Operand>& left, const std::optional<Operand>& right) {
  if (rank_of(xp) != 1 || !assume_at_least(shape_of(xp)[0], 1)) {
    fail<ArgumentError>("interp: xp must be a vector with a point, not {}", type_of(xp));
  }
  check_shape(fp, shape_of(xp), "interp", "fp");
  const Tensors places = promote_inexact({x, xp, real(fp)}, "interp");
  const DType dtype = result_type(places[0].dtype(), inexact(fp).dtype());
  const Tensor at = widen(places[0]);
  const Tensor knots = widen(places[1]);
  const Tensor values = widen(cast(fp, dtype));
  const Size last = shape_of(xp)[0] - 1;
  const Tensor slot = searchsorted(knots, at, "right");
  const Tensor before = maximum(slot - 1, 0);
  const Tensor after = minimum(slot, last);
  const Tensor gap = take(knots, after) - take(knots, before);
  const Tensor share = where(gap == 0, 0, (at - take(knots, before)) / where(gap == 0, 1, gap));
  const Tensor start = take(values, before);
  const Tensor rise = take(values, after) - start;
  Tensor line = start + where(isfinite(rise) | (share != 0), rise, 0) * share;
  if (left) line = where(slot == 0, to_tensor(*left, line.dtype()), line);
  if (right) line = where(at > element_at(knots, {last}), to_tensor(*right, line.dtype()), line);
  return cast(where(isnan(at), at, line), dtype);
}

}  // namespace plait
