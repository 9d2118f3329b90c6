#include <cmath>

#include "base/narrow_types.h"
#include "ops/core/core.h"
#include "ops/quantization/bit_fields.h"

namespace plait::ops {
namespace {

/// 2 ** (exponent + offset), for an int32 `exponent` of `bits` bits. No factor leaves float32.
Tensor exact_power_of_two(const Tensor& exponent, int bits, int offset) {
  Tensor result = cast(1 << (exponent & 15), DType::Float32) * std::ldexp(1.0, offset);
  for (int step = 16; step < 1 << bits; step *= 2) {
    const double root = std::ldexp(1.0, step / 2);
    result = where((exponent & step) == 0, result, result * root * root);
  }
  return result;
}

Tensor decode_magnitude(const Tensor& magnitude, const NarrowFormat& format) {
  if (format.has_only_powers()) {
    return exact_power_of_two(magnitude, format.exponent_bits, -format.bias);
  }
  const Tensor doublings = maximum((magnitude >> format.fraction_bits) - 1, 0);
  const Tensor steps = magnitude - (doublings << format.fraction_bits);
  return cast(steps, DType::Float32) * exact_power_of_two(doublings, format.exponent_bits,
                                                          1 - format.bias - format.fraction_bits);
}

/// The code as a float, past the largest one for a number that is too large. The exponent is found
/// a bit at a time.
Tensor encode_magnitude(const Tensor& magnitude, const NarrowFormat& format) {
  const int lowest_field = format.has_only_powers() ? 0 : 1;
  const double codes_per_doubling = std::ldexp(1.0, format.fraction_bits);
  Tensor rest = magnitude * std::ldexp(1.0, format.bias - lowest_field);
  Tensor doublings = constant(Scalar::from_integer(lowest_field - 1, magnitude.dtype()));
  for (int step = 1 << (format.exponent_bits - 1); step > 0; step /= 2) {
    const Tensor is_beyond = rest >= std::ldexp(1.0, step);
    rest = where(is_beyond, rest * std::ldexp(1.0, -step), rest);
    doublings = where(is_beyond, doublings + step, doublings);
  }
  // The leading one of `rest` carries into the exponent field, which also handles rounding up.
  return doublings * codes_per_doubling + round(rest * codes_per_doubling);
}

}  // namespace

Tensor decode_floats(const Tensor& codes, DType dtype) {
  const NarrowFormat& format = NarrowFormat::of(dtype);
  const Tensor code = cast(codes, DType::Int32);
  const Tensor magnitude = code & (format.sign_bit() - 1);
  Tensor value = decode_magnitude(magnitude, format);
  if (format.nan_code != 0) {
    const Tensor is_nan =
        format.has_negative_zero() ? magnitude > format.largest_code : code == format.nan_code;
    value = where(is_nan, std::nan(""), value);
  }
  if (format.has_infinity()) value = where(magnitude == format.overflow_code, infinity, value);
  return format.has_only_powers() ? value : where(code == magnitude, value, -value);
}

Tensor decode_ieee(const Tensor& words, DType dtype) {
  const int exponent_bits = dtype == DType::Float16 ? 5 : 8;
  const int fraction_bits = bit_width(dtype) - 1 - exponent_bits;
  const int last_exponent = (1 << exponent_bits) - 1;
  const Tensor exponent = cast(words >> fraction_bits, DType::Int32) & last_exponent;
  const Tensor fraction =
      cast(words & ((1 << fraction_bits) - 1), DType::Float32) * std::ldexp(1.0, -fraction_bits);
  const Tensor finite =
      where(exponent == 0, fraction, fraction + 1) *
      exact_power_of_two(maximum(exponent - 1, 0), exponent_bits, 1 - last_exponent / 2);
  const Tensor value =
      where(exponent < last_exponent, finite, where(fraction == 0, infinity, std::nan("")));
  return where(words >> (bit_width(dtype) - 1) == 0, value, -value);
}

Tensor to_narrow_float(const Tensor& x, DType dtype, bool saturates) {
  if (!saturates) return cast(x, dtype);
  const double largest = Scalar::highest(dtype).real();
  // Float32 loses nothing of another type that a narrow float would keep.
  const DType exact = x.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  return cast(clip(cast(x, exact), -largest, largest), dtype);
}

Tensor to_double_or_odd(const Tensor& x) {
  Tensor nearest = cast(x, DType::Float64);
  if (!is_integer(x.dtype()) || bit_width(x.dtype()) < 64) return nearest;
  constexpr int lost_bits = 11;
  constexpr int mask = (1 << lost_bits) - 1;
  const Tensor odd = ((x | ((x & mask) + mask)) >> lost_bits) << lost_bits;
  return where(abs(nearest) < 0x1p53, nearest, cast(odd, DType::Float64));
}

Tensor encode_floats(const Tensor& x, DType dtype) {
  const NarrowFormat& format = NarrowFormat::of(dtype);
  // An integer that float32 would round is out of range, except for the powers.
  const bool needs_double = x.dtype() == DType::Float64 || format.has_only_powers();
  const Tensor value = needs_double ? to_double_or_odd(x) : cast(x, DType::Float32);
  const Tensor rounded_code = encode_magnitude(abs(value), format);
  const Tensor bounded =
      where(rounded_code > format.largest_code, format.overflow_code, rounded_code);
  if (format.has_only_powers()) {
    return cast(where(value > 0, bounded, format.nan_code), DType::UInt8);
  }
  const Tensor code = cast(where(isnan(value), format.nan_code, bounded), DType::Int32);
  const Tensor has_sign = format.has_negative_zero() ? signbit(value) : (value < 0) & (code != 0);
  return cast(where(has_sign, code | format.sign_bit(), code), DType::UInt8);
}

}  // namespace plait::ops
