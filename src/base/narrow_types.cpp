#include "base/narrow_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace plait {

bool is_packed(DType dtype) { return bit_width(dtype) < 8; }

DType unpacked_type(DType dtype) {
  if (!is_packed(dtype) && !is_narrow_float(dtype)) return dtype;
  return is_signed_integer(dtype) ? DType::Int8 : DType::UInt8;
}

const NarrowFormat& NarrowFormat::of(DType dtype) {
  static constexpr NarrowFormat float16{5, 10, 15, 0x7bff, 0x7c00, 0x7e00};
  static constexpr NarrowFormat bfloat16{8, 7, 127, 0x7f7f, 0x7f80, 0x7fc0};
  if (is_half(dtype)) return dtype == DType::Float16 ? float16 : bfloat16;
  // The rows are in the order of DType.
  static constexpr auto formats = std::to_array<NarrowFormat>({
      {4, 3, 7, 0x7e, 0x7f, 0x7f},
      {4, 3, 8, 0x7f, 0x80, 0x80},
      {5, 2, 15, 0x7b, 0x7c, 0x7e},
      {5, 2, 16, 0x7f, 0x80, 0x80},
      {8, 0, 127, 0xfe, 0xff, 0xff},
      {2, 3, 1, 0x1f, 0x1f, 0},
      {3, 2, 3, 0x1f, 0x1f, 0},
      {2, 1, 1, 0x7, 0x7, 0},
  });
  return formats.at(static_cast<size_t>(dtype) - static_cast<size_t>(DType::Float8E4M3FN));
}

int NarrowFormat::encode(double value) const {
  if (has_only_powers() && (std::isnan(value) || value <= 0)) return nan_code;
  const int sign = std::signbit(value) ? sign_bit() : 0;
  if (std::isnan(value)) return sign | nan_code;
  if (std::isinf(value)) return sign | overflow_code;
  const int exponent = std::max(std::ilogb(value), (has_only_powers() ? 0 : 1) - bias);
  const double steps = std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
  // The leading one of `steps` carries into the exponent field, which also handles rounding up.
  const int code =
      std::max((exponent + bias - 1) * (1 << fraction_bits) + static_cast<int>(steps), 0);
  if (code == 0 && !has_negative_zero()) return 0;
  return sign | (code > largest_code ? overflow_code : code);
}

double NarrowFormat::decode(int code) const {
  const double sign = code >= sign_bit() ? -1 : 1;
  const int magnitude = code % sign_bit();
  if (has_infinity() && magnitude == overflow_code) {
    return sign * std::numeric_limits<double>::infinity();
  }
  if (magnitude > largest_code || (code == sign_bit() && !has_negative_zero())) {
    return std::copysign(std::nan(""), sign);
  }
  if (has_only_powers()) return std::ldexp(1.0, magnitude - bias);
  const int field = std::max(magnitude >> fraction_bits, 1);
  const int steps = magnitude - ((field - 1) << fraction_bits);
  return sign * std::ldexp(steps, field - bias - fraction_bits);
}

}  // namespace plait
