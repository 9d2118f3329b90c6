#pragma once

#include <complex>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "plait/error.h"

namespace plait {

/// The type of a tensor's elements.
enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
  /// Two to a byte, the earlier one in the low bits.
  Int4,
  String,
  /// The types from here on hold quantised values, as ONNX defines them. These three are packed
  /// as Int4 is.
  UInt4,
  Int2,
  UInt2,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  Float8E8M0,
  Float6E2M3,
  Float6E3M2,
  Float4E2M1,
};

/// The name that NumPy gives the type, such as "float32".
PLAIT_API std::string_view dtype_name(DType dtype);

/// The inverse of dtype_name. Throws UnsupportedError for any other name.
PLAIT_API DType dtype_from_name(std::string_view name);

/// The bits that one element takes in memory.
PLAIT_API int bit_width(DType dtype);

/// The element type that stores the C++ type `T`.
template <class T>
constexpr DType dtype_of() {
  constexpr bool is_complex =
      std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
  static_assert(is_complex || (std::is_arithmetic_v<T> && sizeof(T) <= 8),
                "no element type stores this type");
  if constexpr (is_complex) {
    return sizeof(T) == 8 ? DType::Complex64 : DType::Complex128;
  } else if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
  } else if constexpr (sizeof(T) == 1) {
    return std::is_signed_v<T> ? DType::Int8 : DType::UInt8;
  } else if constexpr (sizeof(T) == 2) {
    return std::is_signed_v<T> ? DType::Int16 : DType::UInt16;
  } else if constexpr (sizeof(T) == 4) {
    return std::is_signed_v<T> ? DType::Int32 : DType::UInt32;
  } else {
    return std::is_signed_v<T> ? DType::Int64 : DType::UInt64;
  }
}

}  // namespace plait
