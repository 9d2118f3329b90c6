#include "plait/framework.h"

#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/normalization.h"

namespace plait {

using namespace ops;

namespace {

/// Applies the derivative of the composite whose first result is `forward`, but to results that
/// were saved, so that the composite itself never runs.
Tensor backward_from_saved(const Tensor& forward, const Tensors& saved, const Tensor& cotangent) {
  Backward backward{Node::of(forward).inputs, saved, Tensors(saved.size()), {true}};
  backward.cotangents[0] = cotangent;
  return as<Composite>(forward)->derivative(backward)[0];
}

Tensor row_differences(const Tensor& x, const Tensor& y) {
  return expand_dims(x, -2) - expand_dims(y, -3);
}

}  // namespace

Tensors detail::standardize_with_statistics(const Tensor& x, const Sizes& axes, double epsilon) {
  const Standardized all = standardize(x, axes, epsilon);
  return {all.value, all.mean, all.inverse_deviation};
}

Tensor detail::standardize_backward(const Tensor& cotangent, const Tensor& x, const Tensor& mean,
                                    const Tensor& inverse_deviation, const Sizes& axes) {
  // The saved deviation includes epsilon already.
  const Tensor value = standardize(x, axes, 0).value;
  return backward_from_saved(value, {value, mean, inverse_deviation}, cotangent);
}

Tensor detail::softmax_backward(const Tensor& cotangent, const Tensor& result, int64_t axis) {
  return backward_from_saved(softmax(result, axis), {result}, cotangent);
}

Tensor detail::log_softmax_backward(const Tensor& cotangent, const Tensor& result, int64_t axis) {
  return backward_from_saved(log_softmax(result, axis), {result}, cotangent);
}

Tensor detail::distances(const Tensor& x, const Tensor& y, double order) {
  return vector_norm(row_differences(x, y), -1, false, order);
}

Tensor detail::distances_backward(const Tensor& cotangent, const Tensor& x, const Tensor& y,
                                  double order, const Tensor& result) {
  if (order == 0) return sum(zeros_like(row_differences(x, y)), -2);
  const Tensor gaps = row_differences(x, y);
  const Tensor lengths = expand_dims(result, -1);
  const Tensor shares = order == infinity ? cast(equal(abs(gaps), lengths), gaps.dtype())
                                          : pow(abs(gaps) / lengths, order - 1);
  return sum(where(equal(gaps, 0), 0, sign(gaps) * shares) * expand_dims(cotangent, -1), -2);
}

Tensor detail::cumulative_logsumexp(const Tensor& x, int64_t axis) {
  return running_log_sum_exp(x, normalize_axis(axis, rank_of(x), "cumulative_logsumexp"));
}

// Each round doubles the run that an element covers.
std::tuple<Tensor, Tensor, Tensor> detail::group_equal_rows(const Tensor& matrix) {
  const ops::DistinctRows rows = ops::distinct_rows(matrix);
  return {rows.firsts, rows.numbers, rows.counts};
}

Tensor detail::matmul_by_group(const Tensor& x, const Tensor& weights, const Tensor& groups) {
  return squeeze(grouped_matmul(x, weights, expand_dims(groups, 1), {}, false), 1);
}

std::pair<Tensor, Tensor> detail::cumulative_extreme(const Tensor& x, int64_t axis, bool largest) {
  const int along = normalize_axis(axis, rank_of(x), "cumulative_extreme");
  const Expr& length = shape_of(x)[along];
  Tensor values = x;
  Tensor places = broadcast_to(positions(shape_of(x), along), shape_of(x));
  for (Expr run = 1; !assume_at_least(run, length); run = run * 2) {
    const auto earlier = [&](const Tensor& all) { return narrow(all, along, 0, length - run); };
    const auto later = [&](const Tensor& all) { return narrow(all, along, run, length - run); };
    const Tensor takes_over =
        isnan(later(values)) | (largest ? greater_equal(later(values), earlier(values))
                                        : less_equal(later(values), earlier(values)));
    for (Tensor* all : {&values, &places}) {
      *all = concat({narrow(*all, along, 0, run), where(takes_over, later(*all), earlier(*all))},
                    along);
    }
  }
  return {values, places};
}

}  // namespace plait
