#include "plait/activations.h"

#include <cmath>
#include <numbers>

#include "base/text.h"
#include "ops/core/elementwise.h"
#include "ops/core/promotion.h"

namespace plait {

using namespace ops;

namespace {

constexpr double root_half = 1 / std::numbers::sqrt2;
constexpr double normal_peak = std::numbers::inv_sqrtpi * root_half;
constexpr double cubic_weight = 0.044715;

Tensor exact_gelu(const Tensor& x) { return x * 0.5 * (erf(x * root_half) + 1); }

// The slopes share no term with the values. A shared one would be kept in memory from the forward
// pass to the backward, which costs more than computing it again.

Tensor exact_gelu_slope(const Tensor& x, const Tensor& /*result*/) {
  return (1 - erf(x * -root_half)) * 0.5 + x * normal_peak * exp(x * -0.5 * x);
}

Tensor tanh_gelu(const Tensor& x) {
  return x * 0.5 * (tanh((x + x * x * x * cubic_weight) * (2 * normal_peak)) + 1);
}

Tensor tanh_gelu_slope(const Tensor& x, const Tensor& /*result*/) {
  const Tensor cubic = x * cubic_weight * x;
  const Tensor linear = x * (4 * normal_peak);
  const Tensor gate = sigmoid(linear * (cubic + 1));
  return gate + gate * (1 - gate) * linear * (cubic * 3 + 1);
}

}  // namespace

Tensor relu(const Tensor& x) { return elementwise(MapOp::Relu, {x}); }
Tensor sigmoid(const Tensor& x) { return elementwise(MapOp::Sigmoid, {inexact(x)}); }

Tensor leaky_relu(const Tensor& x, const Operand& negative_slope) {
  return widened(as_real_float(x, "leaky_relu"),
                 [&](const Tensor& wide) { return where(wide > 0, wide, wide * negative_slope); });
}

Tensor elu(const Tensor& x, const Operand& alpha) {
  return widened(as_real_float(x, "elu"), [&](const Tensor& wide) {
    // The branch that is not taken must stay finite, or its gradient would be 0 times infinity.
    const Tensor is_positive = wide > 0;
    return where(is_positive, wide, expm1(where(is_positive, 0, wide)) * alpha);
  });
}

Tensor silu(const Tensor& x) {
  return widened(as_real_float(x, "silu"), [](const Tensor& wide) { return wide * sigmoid(wide); });
}

Tensor softplus(const Tensor& x) {
  return with_slope(
      "softplus", x, [](const Tensor& wide) { return relu(wide) + log1p(exp(-abs(wide))); },
      [](const Tensor& wide, const Tensor& /*result*/) { return sigmoid(wide); });
}

Tensor gelu(const Tensor& x, std::string_view approximate) {
  if (approximate == "none") return with_slope("gelu", x, exact_gelu, exact_gelu_slope);
  if (approximate == "tanh") return with_slope("gelu_tanh", x, tanh_gelu, tanh_gelu_slope);
  fail<ArgumentError>(R"(gelu: approximate must be "none" or "tanh", not {})", quote(approximate));
}

}  // namespace plait
