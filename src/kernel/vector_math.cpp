#include "kernel/vector_math.h"

#include <limits>
#include <numbers>

// The polynomials are minimax fits, weighted for the error of the final result, with each
// coefficient rounded to float32 before the next was fitted.

namespace plait::kernel {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr int fraction_bits = 23;
constexpr int exponent_bias = 127;

/// The high part has few bits, so its product with an exponent is exact.
constexpr double ln2_high = 355.0 / 512;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;

/// Adding this number rounds a float to an integer, which can then be read from its low bits.
constexpr double rounder = 3 << (fraction_bits - 1);

/// The coefficients start with the constant.
Value polynomial(Value x, std::initializer_list<double> coefficients) {
  auto coefficient = std::rbegin(coefficients);
  Value total = like(x, *coefficient);
  while (++coefficient != std::rend(coefficients)) {
    total = multiply_add(total, x, like(x, *coefficient));
  }
  return total;
}

Value as_float(Value bits) { return bitcast(bits, DType::Float32); }
Value power_of_two(Value exponent) { return as_float((exponent + exponent_bias) << fraction_bits); }

/// Computes x - n ln 2.
Value remove_powers_of_two(Value x, Value n) {
  return multiply_add(n, like(x, -ln2_low), multiply_add(n, like(x, -ln2_high), x));
}

/// Below this argument, exp rounds to 0.
constexpr double exp_underflow = -103.98;

// These give exp between -ln 2 / 2 and ln 2 / 2. The longer one is right to the last bit or so.
Value short_exp_series(Value x) {
  return polynomial(x, {1, 1, 0.4999923, 0.16667116, 0.041890234, 0.008312453});
}
Value exp_series(Value x) {
  return polynomial(x, {1, 1, 0.49999994, 0.16666521, 0.041668262, 0.008368673, 0.0013820995});
}

/// Computes exp(x) * 2^`bits` for an x of at most 0. The result is 0 below `lowest`, where it must
/// still be a normal number.
Value exp_nonpositive(Value x, int bits, double lowest,
                      Value (*near_zero)(Value) = short_exp_series) {
  const Value biased_rounder = like(x, rounder + exponent_bias + bits);
  const Value rounded = multiply_add(x, like(x, std::numbers::log2e), biased_rounder);
  const Value series = near_zero(remove_powers_of_two(x, rounded - biased_rounder));
  return select(x < lowest, like(x, 0), series * as_float(as_bits(rounded) << fraction_bits));
}

}  // namespace

Value as_bits(Value x) {
  const int width = bit_width(x.dtype());
  return bitcast(x, width == 16 ? DType::Int16 : width == 32 ? DType::Int32 : DType::Int64);
}

Value copy_sign(Value magnitude, Value sign) {
  const Value bits = as_bits(sign);
  const Value top = bits & Scalar::lowest(bits.dtype()).integer();
  return bitcast(as_bits(unary(Opcode::Abs, magnitude)) | top, sign.dtype());
}

Value fmod(Value x, Value y) {
  if (x.dtype() == DType::Float64) return call("fmod", {x, y});
  // While the quotient has under 28 bits, float64 finds its whole part and the rest exactly.
  const Value dividend = convert(x, DType::Float64);
  const Value divisor = convert(y, DType::Float64);
  const Value quotient = unary(Opcode::Trunc, dividend / divisor);
  const Value rest = copy_sign(convert(dividend - quotient * divisor, DType::Float32), x);
  const Value is_exact = (unary(Opcode::Abs, quotient) < 0x1p27) & !is_nan(rest);
  Builder& builder = *x.builder;
  const Value result = builder.variable(broadcast(x, rest.lanes()));
  builder.when(any(!is_exact),
               [&] { builder.write(result, call("fmod", {builder.read(result), y})); });
  return select(is_exact, rest, builder.read(result));
}

/// libmvec's root of 27 is not 3. One step of Newton's method on the exact residual mends that.
Value cbrt(Value x) {
  const Value root = call("cbrt", {x});
  const Value square = root * root;
  const Value lost = multiply_add(root, root, -square);
  const Value step = multiply_add(lost, root, multiply_add(square, root, -x)) / (square * 3);
  return select(unary(Opcode::Abs, step) < infinity, root - step, root);
}

/// In float32 both sides of the quotient are scaled, so that only the division meets subnormals.
Value sigmoid(Value x) {
  const bool is_scaled = x.dtype() == DType::Float32;
  const Value negative = -unary(Opcode::Abs, x);
  const Value small = is_scaled
                          ? exp_nonpositive(negative, exp_scale_bits, exp_underflow, exp_series)
                          : exp(negative);
  const Value one = like(x, is_scaled ? exp_scale : 1);
  return select(x < 0, small, one) / (small + one);
}

Value exp(Value x) {
  if (x.dtype() == DType::Float64) return call("exp", {x});
  // Lanes that round to zero compute something harmless, because underflow is slow on some CPUs.
  const Value vanishes = x < exp_underflow;
  const Value bounded = select(vanishes, like(x, 0), at_most(x, 89));
  const Value rounded = multiply_add(bounded, like(x, std::numbers::log2e), like(x, rounder));
  const Value series = exp_series(remove_powers_of_two(bounded, rounded - rounder));
  // The scale is applied as two factors, since 2^n itself may be out of range where the result is
  // not.
  const Value n = as_bits(rounded) - as_bits(like(x, rounder));
  const Value half = n >> 1;
  const Value scaled = series * power_of_two(half);
  return select(vanishes, like(x, 0), scaled * power_of_two(n - half));
}

Value scaled_exp(Value x) {
  if (x.dtype() == DType::Float64) return call("exp", {x}) * exp_scale;
  return exp_nonpositive(x, exp_scale_bits, exp_underflow);
}

Value log(Value x) {
  if (x.dtype() == DType::Float64) return call("log", {x});
  const Value is_subnormal = x < std::numeric_limits<float>::min();
  const Value bits = as_bits(select(is_subnormal, x * (1 << fraction_bits), x));
  // x = 2^n (1 + f), with 1 + f between the roots of 1/2 and 2.
  const Value exponent = (bits - as_bits(like(x, 1 / std::numbers::sqrt2))) >> fraction_bits;
  const Value f = as_float(bits - (exponent << fraction_bits)) - 1;
  const Value whole = convert(exponent, DType::Float32);
  const Value n = select(is_subnormal, whole - fraction_bits, whole);
  // log(1 + f) = 2 atanh(s) = f - s (f - rest), which leaves the leading term exact.
  const Value s = f / (f + 2);
  const Value rest = s * s * polynomial(s * s, {0.66666776, 0.39977577, 0.29871053});
  const Value small = multiply_add(s, rest - f, n * ln2_low);
  const Value result = multiply_add(n, like(x, ln2_high), f + small);
  const Value nan = like(x, std::numeric_limits<double>::quiet_NaN());
  const Value not_positive = select(equal(x, 0), like(x, -infinity), nan);
  const Value positive = select(x < infinity, result, x);
  return select(x > 0, positive, not_positive);
}

/// In float32, libmvec's AVX-512 form misses the integer at most powers of ten.
Value log10(Value x) { return convert(call("log10", {convert(x, DType::Float64)}), x.dtype()); }

Value tanh(Value x) {
  if (x.dtype() == DType::Float64) return call("tanh", {x});
  const Value magnitude = at_most(unary(Opcode::Abs, x), 10);
  const Value square = magnitude * magnitude;
  const Value series =
      polynomial(square, {-0.33333284, 0.13331485, -0.053742997, 0.020649062, -0.005715443});
  const Value near = multiply_add(series * square, magnitude, magnitude);
  const Value decay = exp_nonpositive(magnitude * -2, 0, -87);
  const Value far = like(x, 1) - (decay + decay) / (decay + 1);
  return copy_sign(select(magnitude < 0.625, near, far), x);
}

Value erf(Value x) {
  if (x.dtype() == DType::Float64) return call("erf", {x});
  const Value magnitude = at_most(unary(Opcode::Abs, x), 3.95);
  const Value series =
      polynomial(magnitude * magnitude,
                 {0.12837912, -0.37612325, 0.11280175, -0.026711227, 0.004917484, -0.00056312163});
  const Value near = multiply_add(series, magnitude, magnitude);
  // The eighth root of erfc is smooth enough for a short polynomial, which saves an exp.
  const Value root = polynomial(magnitude, {1.0008347, -0.14506055, -0.061426405, -0.011373512,
                                            0.012925844, -0.0024697275, 0.00014984916});
  const Value square = root * root;
  const Value fourth = square * square;
  const Value far = multiply_add(-fourth, fourth, like(x, 1));
  return copy_sign(select(magnitude < 1, near, far), x);
}

}  // namespace plait::kernel
