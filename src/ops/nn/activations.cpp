#include "plait/activations.h"

#include <numbers>

#include "ops/core/core.h"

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

Tensor celu(const Tensor& x, double alpha) {
  if (alpha == 0) throw ArgumentError("celu: alpha must not be 0");
  return widened(as_real_float(x, "celu"), [&](const Tensor& wide) {
    const Tensor is_positive = wide > 0;
    return where(is_positive, wide, expm1(where(is_positive, 0, wide) / alpha) * alpha);
  });
}

Tensor selu(const Tensor& x) {
  return widened(as_real_float(x, "selu"), [](const Tensor& wide) {
    return elu(wide, 1.6732632423543772) * 1.0507009873554805;
  });
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  check_floats(weight, "prelu");
  const Tensor slopes = cast(weight, arithmetic_type(as_real_float(x, "prelu").dtype()));
  if (rank_of(x) < 2 || assume_equal(element_count(shape_of(weight)), 1)) {
    check_shape(flatten(weight), {1}, "prelu", "weight");
    return leaky_relu(x, reshape(slopes, {}));
  }
  check_shape(weight, {shape_of(x)[1]}, "prelu", "weight");
  return leaky_relu(x, reshape(slopes, joined({shape_of(x)[1]}, Shape(rank_of(x) - 2, 1))));
}

Tensor silu(const Tensor& x) {
  return widened(as_real_float(x, "silu"), [](const Tensor& wide) { return wide * sigmoid(wide); });
}

Tensor softplus(const Tensor& x) {
  return with_slope(
      "softplus", x, [](const Tensor& wide) { return relu(wide) + log1p(exp(-abs(wide))); },
      [](const Tensor& wide, const Tensor& /*result*/) { return sigmoid(wide); });
}

Tensor logsigmoid(const Tensor& x) { return -softplus(-as_real_float(x, "logsigmoid")); }

Tensor mish(const Tensor& x) {
  return widened(as_real_float(x, "mish"),
                 [](const Tensor& wide) { return wide * tanh(softplus(wide)); });
}

Tensor softsign(const Tensor& x) {
  return widened(as_real_float(x, "softsign"),
                 [](const Tensor& wide) { return wide / (abs(wide) + 1); });
}

Tensor hardsigmoid(const Tensor& x, double slope, double offset) {
  return widened(as_real_float(x, "hardsigmoid"), [&](const Tensor& wide) {
    return with_slope(
        "unit_clip", wide * slope + offset, [](const Tensor& y) { return minimum(relu(y), 1); },
        [](const Tensor& y, const Tensor& /*result*/) {
          return cast((y > 0) & (y < 1), y.dtype());
        });
  });
}

Tensor hardswish(const Tensor& x) {
  return widened(as_real_float(x, "hardswish"),
                 [](const Tensor& wide) { return wide * hardsigmoid(wide); });
}

Tensor threshold(const Tensor& x, double limit, double value) {
  return widened(as_real_float(x, "threshold"),
                 [&](const Tensor& wide) { return where(wide <= limit, value, wide); });
}

Tensor hardshrink(const Tensor& x, double lambd) {
  return widened(as_real_float(x, "hardshrink"),
                 [&](const Tensor& wide) { return where(abs(wide) <= lambd, 0, wide); });
}

Tensor softshrink(const Tensor& x, double lambd) {
  if (lambd < 0) fail<ArgumentError>("softshrink: lambd must not be negative, but is {}", lambd);
  return widened(as_real_float(x, "softshrink"), [&](const Tensor& wide) {
    return where(abs(wide) <= lambd, 0, wide - sign(wide) * lambd);
  });
}

Tensor glu(const Tensor& x, int64_t axis) {
  const int along = normalize_axis(axis, rank_of(x), "glu");
  if (!assume_equal(modulo(shape_of(x)[along], 2), 0)) {
    fail<ArgumentError>("glu: axis {} of {} has no two equal halves", along, type_of(x));
  }
  return widened(as_real_float(x, "glu"), [&](const Tensor& wide) {
    const Tensors halves = split(wide, 2, along);
    return halves[0] * sigmoid(halves[1]);
  });
}

Tensor gelu(const Tensor& x, std::string_view approximate) {
  if (approximate == "none") return with_slope("gelu", x, exact_gelu, exact_gelu_slope);
  if (approximate == "tanh") return with_slope("gelu_tanh", x, tanh_gelu, tanh_gelu_slope);
  fail<ArgumentError>(R"(gelu: approximate must be "none" or "tanh", not {})", quote(approximate));
}

}  // namespace plait
