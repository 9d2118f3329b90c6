#include "ops/activations.h"

#include <cmath>
#include <numbers>

#include "ops/creation.h"
#include "ops/elementwise.h"

namespace plait::ops {
namespace {

Tensor is_negative(const Tensor& x) { return less(x, scalar_like(x, 0)); }

}  // namespace

Tensor relu(const Tensor& x) { return maximum(x, scalar_like(x, 0)); }

Tensor leaky_relu(const Tensor& x, double slope) { return where(is_negative(x), x * slope, x); }

Tensor sigmoid(const Tensor& x) {
  return widened(x, [](const Tensor& wide) {
    const Tensor small = exp(-abs(wide));
    return where(is_negative(wide), small, scalar_like(wide, 1)) / (small + 1);
  });
}

Tensor softplus(const Tensor& x) {
  return widened(x, [](const Tensor& wide) {
    return relu(wide) + elementwise(MapOp::Log1p, {exp(-abs(wide))});
  });
}

Tensor gelu(const Tensor& x) {
  return widened(x, [](const Tensor& wide) {
    return wide * 0.5 * (elementwise(MapOp::Erf, {wide * (1 / std::numbers::sqrt2)}) + 1);
  });
}

Tensor gelu_tanh(const Tensor& x) {
  return widened(x, [](const Tensor& wide) {
    const Tensor inner = (wide + wide * wide * wide * 0.044715) * std::sqrt(2 / std::numbers::pi);
    return wide * 0.5 * (tanh(inner) + 1);
  });
}

}  // namespace plait::ops
