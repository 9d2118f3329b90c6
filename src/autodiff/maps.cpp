#include <numbers>

#include "autodiff/rules.h"
#include "ops/core/core.h"

// The derivatives of the elementwise primitives. At zeros and ties they are PyTorch's.

namespace plait {

using namespace ops;

namespace {

/// `g` times the derivative at `x`, where the function has the value `result`.
Tensor through_unary(MapOp op, const Tensor& x, const Tensor& result, const Tensor& g) {
  constexpr double erf_peak = 2 * std::numbers::inv_sqrtpi;
  switch (op) {
    case MapOp::Copy: return g;
    case MapOp::Negate: return -g;
    case MapOp::Abs: return g * sign(x);
    // The slope comes from the result, which the next layer keeps anyway.
    case MapOp::Relu: return where(result <= 0, 0, g);
    case MapOp::Sqrt: return g / (result * 2);
    case MapOp::Cbrt: return g / (result * result * 3);
    case MapOp::Exp: return g * result;
    case MapOp::Expm1: return g * exp(x);
    case MapOp::Log: return g / x;
    case MapOp::Log1p: return g / (x + 1);
    case MapOp::Log2: return g / (x * std::numbers::ln2);
    case MapOp::Log10: return g / (x * std::numbers::ln10);
    case MapOp::Sigmoid: return g * (result * (1 - result));
    case MapOp::Erf: return g * (exp(-(x * x)) * erf_peak);
    case MapOp::Erfc: return g * (exp(-(x * x)) * -erf_peak);
    case MapOp::Sin: return g * cos(x);
    case MapOp::Cos: return g * -sin(x);
    case MapOp::Tan: return g * (result * result + 1);
    case MapOp::Asin: return g / sqrt((1 - x) * (1 + x));
    case MapOp::Acos: return -g / sqrt((1 - x) * (1 + x));
    case MapOp::Atan: return g / (x * x + 1);
    case MapOp::Sinh: return g * cosh(x);
    case MapOp::Cosh: return g * sinh(x);
    case MapOp::Tanh: return g * (1 - result * result);
    case MapOp::Asinh: return g / sqrt(x * x + 1);
    case MapOp::Acosh: return g / (sqrt(x - 1) * sqrt(x + 1));
    case MapOp::Atanh: return g / ((1 - x) * (1 + x));
    default: return {};
  }
}

/// Zero to the power of zero has no slope either way. The operands are moved off that point, and
/// not the results masked, so that the next derivative meets no infinity.
Tensor through_power(const Tensor& x, const Tensor& y, const Tensor& result, bool is_base) {
  if (is_base) return y * pow(x, where((y == 0) & (x == 0), 0, y - 1));
  return result * log(where((x == 0) & (real(y) >= 0), 1, x));
}

/// `part` over the length of (x, y), or 0 at the origin.
Tensor over_length(const Tensor& part, const Tensor& length) {
  return part / where(length == 0, 1, length);
}

Tensor through_binary(MapOp op, const Tensors& operands, const Tensor& result, bool is_first,
                      const Tensor& g) {
  const Tensor& x = operands[0];
  const Tensor& y = operands[1];
  const Tensor& own = is_first ? x : y;
  const Tensor& other = is_first ? y : x;
  switch (op) {
    case MapOp::Add: return g;
    case MapOp::Subtract: return is_first ? g : -g;
    case MapOp::Multiply: return g * other;
    case MapOp::Divide: return is_first ? g / y : -(g / y * result);
    case MapOp::Remainder: return is_first ? g : g * round((result - x) / y);
    case MapOp::Modulo: return is_first ? g : -g * floor_divide(x, y);
    case MapOp::Power: return g * through_power(x, y, result, is_first);
    case MapOp::Hypot: return g * over_length(own, result);
    case MapOp::Atan2: {
      const Tensor length = hypot(x, y);
      return g * over_length(over_length(is_first ? y : -x, length), length);
    }
    case MapOp::CopySign: return is_first ? g * (sign(x) * sign(result)) : Tensor();
    case MapOp::NextAfter: return is_first ? g : Tensor();
    case MapOp::Maximum: return where(own < other, 0, where(x == y, g * 0.5, g));
    case MapOp::Minimum: return where(own > other, 0, where(x == y, g * 0.5, g));
    default: return {};
  }
}

Tensor through_function(MapOp op, const Tensors& operands, const Tensor& result, int position,
                        const Tensor& g) {
  return arity(op) == 1 ? through_unary(op, operands[0], result, g)
                        : through_binary(op, operands, result, position == 0, g);
}

}  // namespace

Tensor map_cotangent(const Map& map, const Tensors& operands, const Tensor& result, int position,
                     const Tensor& cotangent) {
  switch (map.op) {
    case MapOp::Cast: return cast(cotangent, operands[0].dtype());
    case MapOp::Real: return complex(cotangent, 0);
    case MapOp::Imag: return complex(0, cotangent);
    case MapOp::Complex: return position == 0 ? real(cotangent) : imag(cotangent);
    case MapOp::Select:
      return position == 1 ? where(operands[0], cotangent, 0) : where(operands[0], 0, cotangent);
    default: break;
  }
  // A complex cotangent holds the slopes along the real and the imaginary axis, so it is multiplied
  // by the conjugate of the derivative.
  const DType dtype = arithmetic_type(result.dtype());
  const auto wide = [&](const Tensor& x) { return cast(x, dtype); };
  const Tensor product = through_function(map.op, map_each(operands, wide), wide(result), position,
                                          conj(wide(cotangent)));
  return Node::is_set(product) ? cast(conj(product), result.dtype()) : product;
}

}  // namespace plait
