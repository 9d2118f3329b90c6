#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/dtype.h"

namespace plait {

/// One element of any type. Its conversions define what a cast means on every backend: floats round
/// to nearest even, floats to integers truncate and saturate with NaN as 0, integers wrap, and
/// anything but zero is true. Zero converts to the empty string, and no other number to any.
class Scalar {
 public:
  static Scalar from_real(double value, DType dtype);
  static Scalar from_integer(int64_t value, DType dtype);
  static Scalar from_parts(double real, double imaginary, DType dtype);
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);
  static Scalar load(DType dtype, const std::byte* elements, int64_t position);

  void store(std::byte* elements, int64_t position) const;
  Scalar cast(DType dtype) const;

  DType dtype() const { return dtype_; }
  /// The value as a double, which is exact for every float type.
  double real() const;
  double imaginary() const;
  /// The value of an integer or a bool. A uint64 keeps its bits.
  int64_t integer() const { return bits_; }

 private:
  Scalar(DType dtype, int64_t bits, int64_t imaginary_bits = 0)
      : dtype_(dtype), bits_(bits), imaginary_bits_(imaginary_bits) {}

  DType dtype_;
  /// The stored form, extended to 64 bits by its sign for a signed integer and by zeros otherwise.
  int64_t bits_;
  /// The imaginary part of a complex number, whose real part is in `bits_`.
  int64_t imaginary_bits_;
};

/// Writes the number with every digit that it has.
std::string to_string(const Scalar& scalar);

}  // namespace plait
