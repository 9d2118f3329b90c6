#pragma once

#include "graph/primitives.h"

// Elementwise operators. Operands broadcast, and must have one element type.

namespace plait::ops {

Tensor elementwise(MapOp op, const Tensors& operands);
Tensor cast(const Tensor& x, DType dtype);
Tensor where(const Tensor& condition, const Tensor& chosen, const Tensor& otherwise);

/// Runs `function` in float32 if `x` has a half type, and rounds once at the end.
Tensor widened(const Tensor& x, const std::function<Tensor(const Tensor&)>& function);

inline Tensor exp(const Tensor& x) { return elementwise(MapOp::Exp, {x}); }
inline Tensor log(const Tensor& x) { return elementwise(MapOp::Log, {x}); }
inline Tensor sqrt(const Tensor& x) { return elementwise(MapOp::Sqrt, {x}); }
inline Tensor tanh(const Tensor& x) { return elementwise(MapOp::Tanh, {x}); }
inline Tensor abs(const Tensor& x) { return elementwise(MapOp::Abs, {x}); }
inline Tensor logical_not(const Tensor& x) { return elementwise(MapOp::Not, {x}); }
inline Tensor maximum(const Tensor& x, const Tensor& y) {
  return elementwise(MapOp::Maximum, {x, y});
}
inline Tensor minimum(const Tensor& x, const Tensor& y) {
  return elementwise(MapOp::Minimum, {x, y});
}
inline Tensor equal(const Tensor& x, const Tensor& y) { return elementwise(MapOp::Equal, {x, y}); }
inline Tensor less(const Tensor& x, const Tensor& y) { return elementwise(MapOp::Less, {x, y}); }
inline Tensor less_equal(const Tensor& x, const Tensor& y) {
  return elementwise(MapOp::LessEqual, {x, y});
}

Tensor is_nan(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor reciprocal(const Tensor& x);
/// The exponent may have another element type.
Tensor power(const Tensor& base, const Tensor& exponent);
/// The remainder with the sign of the divisor.
Tensor floor_remainder(const Tensor& dividend, const Tensor& divisor);

inline Tensor operator-(const Tensor& x) { return elementwise(MapOp::Negate, {x}); }
inline Tensor operator+(const Tensor& x, const Tensor& y) {
  return elementwise(MapOp::Add, {x, y});
}
inline Tensor operator-(const Tensor& x, const Tensor& y) {
  return elementwise(MapOp::Subtract, {x, y});
}
inline Tensor operator*(const Tensor& x, const Tensor& y) {
  return elementwise(MapOp::Multiply, {x, y});
}
inline Tensor operator/(const Tensor& x, const Tensor& y) {
  return elementwise(MapOp::Divide, {x, y});
}
Tensor operator+(const Tensor& x, double y);
Tensor operator*(const Tensor& x, double y);

}  // namespace plait::ops
