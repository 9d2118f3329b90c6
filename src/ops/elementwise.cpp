#include "ops/elementwise.h"

#include <array>

#include "base/text.h"
#include "ops/creation.h"
#include "ops/views.h"

namespace plait::ops {
namespace {

/// By squaring, over the bits of the exponent, so that the result is exact or wraps. A negative
/// exponent gives the truncated reciprocal.
Tensor integer_power(const Tensor& base, const Tensor& exponent) {
  const auto number = [&](double value) { return scalar_like(exponent, value); };
  const Tensor one = scalar_like(base, 1);
  const Tensor magnitude = abs(exponent);
  Tensor result = one;
  Tensor square = base;
  for (int bit = 0; bit < bit_width(exponent.dtype()); ++bit) {
    const Tensor shifted = elementwise(MapOp::ShiftRight, {magnitude, number(bit)});
    result = where(cast(elementwise(MapOp::And, {shifted, number(1)}), DType::Bool),
                   result * square, result);
    square = square * square;
  }
  const Tensor vanishes =
      elementwise(MapOp::And, {less(exponent, number(0)), logical_not(equal(abs(base), one))});
  return where(vanishes, scalar_like(base, 0), result);
}

}  // namespace

Tensor elementwise(MapOp op, const Tensors& operands) {
  const DType dtype = operands.back().dtype();
  const int first_value = op == MapOp::Select ? 1 : 0;
  if (operands[first_value].dtype() != dtype) {
    fail<ArgumentError>("{}: the element types differ: {} and {}", op,
                        type_of(operands[first_value]), type_of(operands.back()));
  }
  if (!accepts(op, dtype)) fail<ArgumentError>("{}: not defined for {}", op, dtype_name(dtype));
  return map(op, broadcast_together(operands, to_string(op)),
             is_comparison(op) ? DType::Bool : dtype);
}

Tensor cast(const Tensor& x, DType dtype) { return map(MapOp::Cast, {x}, dtype); }

Tensor where(const Tensor& condition, const Tensor& chosen, const Tensor& otherwise) {
  if (condition.dtype() != DType::Bool) {
    fail<ArgumentError>("where: the condition must be bool, not {}", type_of(condition));
  }
  return elementwise(MapOp::Select, {condition, chosen, otherwise});
}

Tensor widened(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  return cast(function(cast(x, arithmetic_type(x.dtype()))), x.dtype());
}

Tensor is_nan(const Tensor& x) { return logical_not(equal(x, x)); }

Tensor sign(const Tensor& x) {
  const Tensor zero = scalar_like(x, 0);
  return where(less(zero, x), scalar_like(x, 1), where(less(x, zero), scalar_like(x, -1), x));
}

Tensor reciprocal(const Tensor& x) { return scalar_like(x, 1) / x; }

Tensor power(const Tensor& base, const Tensor& exponent) {
  const std::optional<Scalar> known = repeated_constant(exponent);
  if (known && contains(std::array{1.0, 2.0, 3.0}, known->real())) {
    return widened(broadcast_together({base, exponent}, "power")[0], [&](const Tensor& x) {
      Tensor product = x;
      for (int factors = 1; factors < known->real(); ++factors) product = product * x;
      return product;
    });
  }
  if (is_integer(base.dtype()) && is_integer(exponent.dtype())) {
    return integer_power(base, exponent);
  }
  const DType common = base.dtype() == exponent.dtype() ? base.dtype() : DType::Float64;
  return cast(elementwise(MapOp::Power, {cast(base, common), cast(exponent, common)}),
              base.dtype());
}

Tensor floor_remainder(const Tensor& dividend, const Tensor& divisor) {
  const Tensor rest = elementwise(MapOp::Remainder, {dividend, divisor});
  const Tensor zero = scalar_like(rest, 0);
  const Tensor signs_differ = elementwise(MapOp::Xor, {less(rest, zero), less(divisor, zero)});
  const Tensor signed_zero = where(less(divisor, zero), -zero, zero);
  return where(equal(rest, zero), signed_zero, where(signs_differ, rest + divisor, rest));
}

Tensor operator+(const Tensor& x, double y) { return x + scalar_like(x, y); }
Tensor operator*(const Tensor& x, double y) { return x * scalar_like(x, y); }

}  // namespace plait::ops
