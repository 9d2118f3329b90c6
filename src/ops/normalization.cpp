#include "ops/normalization.h"

#include <bit>

#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace plait::ops {
namespace {

Tensor inverse_root_mean_square(const Tensor& x, const Sizes& axes, double epsilon) {
  return reciprocal(sqrt(mean(x * x, axes) + epsilon));
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t axis) {
  const int along = normalize_axis(axis, rank_of(x), "softmax");
  const auto definition = [&](const Tensors& operands) -> Tensors {
    return {widened(operands[0], [&](const Tensor& wide) {
      const Tensor weights = exp(wide - max(wide, {along}));
      return weights / sum(weights, {along});
    })};
  };
  return composite(std::string(softmax_name), {along}, {x}, definition)[0];
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  return widened(x, [&](const Tensor& wide) {
    const Tensor shifted = wide - max(wide, {axis});
    // The largest term is exactly 1. Adding it up with the rest would round a tiny rest away.
    const Tensor is_largest = equal(shifted, scalar_like(wide, 0));
    const Tensor ties = sum(cast(is_largest, wide.dtype()), {axis}) + -1;
    const Tensor rest = sum(where(is_largest, scalar_like(wide, 0), exp(shifted)), {axis});
    return shifted - elementwise(MapOp::Log1p, {ties + rest});
  });
}

Standardized standardize(const Tensor& x, const Sizes& axes, double epsilon) {
  const auto definition = [&](const Tensors& operands) -> Tensors {
    const Tensor wide = cast(operands[0], arithmetic_type(x.dtype()));
    const Tensor center = mean(wide, axes);
    // Two passes, because the mean of squares less the squared mean would cancel.
    const Tensor centered = wide - center;
    const Tensor factor = inverse_root_mean_square(centered, axes, epsilon);
    return {cast(centered * factor, x.dtype()), center, factor};
  };
  const Tensors results =
      composite("standardize", joined(axes, {std::bit_cast<int64_t>(epsilon)}), {x}, definition);
  return {results[0], results[1], results[2]};
}

Tensor rms_normalize(const Tensor& x, const Sizes& axes, double epsilon) {
  return widened(
      x, [&](const Tensor& wide) { return wide * inverse_root_mean_square(wide, axes, epsilon); });
}

}  // namespace plait::ops
