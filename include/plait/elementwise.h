#pragma once

#include <optional>
#include <utility>

#include "plait/operand.h"
#include "plait/types.h"

// Operands broadcast against each other, and are promoted to one element type as `result_type`
// says. A function whose results are not whole numbers takes integers and bools as float32.

namespace plait {

PLAIT_API Tensor add(const Operand& x, const Operand& y);
PLAIT_API Tensor subtract(const Operand& x, const Operand& y);
PLAIT_API Tensor multiply(const Operand& x, const Operand& y);
PLAIT_API Tensor divide(const Operand& x, const Operand& y);
/// The quotient rounded down, and what it leaves, which has the sign of `y`.
PLAIT_API Tensor floor_divide(const Operand& x, const Operand& y);
PLAIT_API Tensor remainder(const Operand& x, const Operand& y);
/// The quotient rounded toward zero, and what it leaves, which has the sign of `x`.
PLAIT_API Tensor trunc_divide(const Operand& x, const Operand& y);
PLAIT_API Tensor fmod(const Operand& x, const Operand& y);
PLAIT_API Tensor pow(const Operand& base, const Operand& exponent);
/// factor * x + bias, or factor * (x + bias).
PLAIT_API Tensor scale(const Tensor& x, const Operand& factor, const Operand& bias = 0,
                       bool bias_after_scale = true);

PLAIT_API Tensor positive(const Tensor& x);
PLAIT_API Tensor negative(const Tensor& x);
PLAIT_API Tensor abs(const Tensor& x);
PLAIT_API Tensor sign(const Tensor& x);
PLAIT_API Tensor square(const Tensor& x);
PLAIT_API Tensor reciprocal(const Tensor& x);
PLAIT_API Tensor copysign(const Operand& magnitude, const Operand& sign);
/// The float next to `x` in the direction of `y`.
PLAIT_API Tensor nextafter(const Operand& x, const Operand& y);
/// x * 2^exponent, in the type of `x`.
PLAIT_API Tensor ldexp(const Operand& x, const Operand& exponent);
/// A mantissa whose size is from 0.5 up to 1, and the int32 exponent with which `ldexp` gives `x`
/// again. Zeros, infinities and NaN are their own mantissas, and have the exponent 0.
PLAIT_API std::pair<Tensor, Tensor> frexp(const Tensor& x);

PLAIT_API Tensor floor(const Tensor& x);
PLAIT_API Tensor ceil(const Tensor& x);
PLAIT_API Tensor trunc(const Tensor& x);
/// Halves go to the even neighbour.
PLAIT_API Tensor round(const Tensor& x);

/// These three give NaN if any operand is NaN.
PLAIT_API Tensor maximum(const Operand& x, const Operand& y);
PLAIT_API Tensor minimum(const Operand& x, const Operand& y);
PLAIT_API Tensor clip(const Tensor& x, const std::optional<Operand>& min = std::nullopt,
                      const std::optional<Operand>& max = std::nullopt);
/// These two give NaN only if both operands are NaN.
PLAIT_API Tensor fmax(const Operand& x, const Operand& y);
PLAIT_API Tensor fmin(const Operand& x, const Operand& y);
PLAIT_API Tensor where(const Tensor& condition, const Operand& chosen, const Operand& otherwise);
/// By default, infinities become the largest and lowest finite numbers.
PLAIT_API Tensor nan_to_num(const Tensor& x, double nan = 0,
                            std::optional<double> posinf = std::nullopt,
                            std::optional<double> neginf = std::nullopt);

PLAIT_API Tensor sqrt(const Tensor& x);
/// 1 / sqrt(x)
PLAIT_API Tensor rsqrt(const Tensor& x);
PLAIT_API Tensor cbrt(const Tensor& x);
PLAIT_API Tensor hypot(const Operand& x, const Operand& y);
PLAIT_API Tensor exp(const Tensor& x);
PLAIT_API Tensor exp2(const Tensor& x);
PLAIT_API Tensor expm1(const Tensor& x);
PLAIT_API Tensor log(const Tensor& x);
PLAIT_API Tensor log1p(const Tensor& x);
PLAIT_API Tensor log2(const Tensor& x);
PLAIT_API Tensor log10(const Tensor& x);
/// log(exp(x) + exp(y)), without overflow.
PLAIT_API Tensor logaddexp(const Operand& x, const Operand& y);
PLAIT_API Tensor sin(const Tensor& x);
PLAIT_API Tensor cos(const Tensor& x);
PLAIT_API Tensor tan(const Tensor& x);
PLAIT_API Tensor asin(const Tensor& x);
PLAIT_API Tensor acos(const Tensor& x);
PLAIT_API Tensor atan(const Tensor& x);
PLAIT_API Tensor atan2(const Operand& y, const Operand& x);
PLAIT_API Tensor sinh(const Tensor& x);
PLAIT_API Tensor cosh(const Tensor& x);
PLAIT_API Tensor tanh(const Tensor& x);
PLAIT_API Tensor asinh(const Tensor& x);
PLAIT_API Tensor acosh(const Tensor& x);
PLAIT_API Tensor atanh(const Tensor& x);
PLAIT_API Tensor erf(const Tensor& x);
PLAIT_API Tensor erfc(const Tensor& x);
PLAIT_API Tensor erfinv(const Tensor& x);

/// Strings compare by their code points.
PLAIT_API Tensor equal(const Operand& x, const Operand& y);
PLAIT_API Tensor not_equal(const Operand& x, const Operand& y);
PLAIT_API Tensor less(const Operand& x, const Operand& y);
PLAIT_API Tensor less_equal(const Operand& x, const Operand& y);
PLAIT_API Tensor greater(const Operand& x, const Operand& y);
PLAIT_API Tensor greater_equal(const Operand& x, const Operand& y);
PLAIT_API Tensor isnan(const Tensor& x);
PLAIT_API Tensor isinf(const Tensor& x);
PLAIT_API Tensor isfinite(const Tensor& x);
PLAIT_API Tensor signbit(const Tensor& x);

/// Anything but zero is true.
PLAIT_API Tensor logical_not(const Tensor& x);
PLAIT_API Tensor logical_and(const Operand& x, const Operand& y);
PLAIT_API Tensor logical_or(const Operand& x, const Operand& y);
PLAIT_API Tensor logical_xor(const Operand& x, const Operand& y);
PLAIT_API Tensor bitwise_invert(const Tensor& x);
PLAIT_API Tensor bitwise_and(const Operand& x, const Operand& y);
PLAIT_API Tensor bitwise_or(const Operand& x, const Operand& y);
PLAIT_API Tensor bitwise_xor(const Operand& x, const Operand& y);
PLAIT_API Tensor bitwise_left_shift(const Operand& x, const Operand& count);
PLAIT_API Tensor bitwise_right_shift(const Operand& x, const Operand& count);

PLAIT_API Tensor complex(const Operand& real, const Operand& imag);
PLAIT_API Tensor real(const Tensor& x);
PLAIT_API Tensor imag(const Tensor& x);
PLAIT_API Tensor conj(const Tensor& x);
/// The complex number with this absolute value and argument.
PLAIT_API Tensor polar(const Operand& magnitude, const Operand& phase);
/// The argument of a complex number. That of a real number is pi below 0, and otherwise 0.
PLAIT_API Tensor angle(const Tensor& x);

/// These mean what they do in Python: `/` gives floats, and `%` has the sign of the divisor.
inline Tensor operator+(const Operand& x, const Operand& y) { return add(x, y); }
inline Tensor operator-(const Operand& x, const Operand& y) { return subtract(x, y); }
inline Tensor operator*(const Operand& x, const Operand& y) { return multiply(x, y); }
inline Tensor operator/(const Operand& x, const Operand& y) { return divide(x, y); }
inline Tensor operator%(const Operand& x, const Operand& y) { return remainder(x, y); }
inline Tensor operator&(const Operand& x, const Operand& y) { return bitwise_and(x, y); }
inline Tensor operator|(const Operand& x, const Operand& y) { return bitwise_or(x, y); }
inline Tensor operator^(const Operand& x, const Operand& y) { return bitwise_xor(x, y); }
inline Tensor operator<<(const Operand& x, const Operand& y) { return bitwise_left_shift(x, y); }
inline Tensor operator>>(const Operand& x, const Operand& y) { return bitwise_right_shift(x, y); }
inline Tensor operator==(const Operand& x, const Operand& y) { return equal(x, y); }
inline Tensor operator!=(const Operand& x, const Operand& y) { return not_equal(x, y); }
inline Tensor operator<(const Operand& x, const Operand& y) { return less(x, y); }
inline Tensor operator<=(const Operand& x, const Operand& y) { return less_equal(x, y); }
inline Tensor operator>(const Operand& x, const Operand& y) { return greater(x, y); }
inline Tensor operator>=(const Operand& x, const Operand& y) { return greater_equal(x, y); }
inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator~(const Tensor& x) { return bitwise_invert(x); }
inline Tensor operator!(const Tensor& x) { return logical_not(x); }

/// These point the name at a new tensor. Copies of the old one keep their value.
inline Tensor& operator+=(Tensor& x, const Operand& y) { return x = x + y; }
inline Tensor& operator-=(Tensor& x, const Operand& y) { return x = x - y; }
inline Tensor& operator*=(Tensor& x, const Operand& y) { return x = x * y; }
inline Tensor& operator/=(Tensor& x, const Operand& y) { return x = x / y; }

}  // namespace plait
