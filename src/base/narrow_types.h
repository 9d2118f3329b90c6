#pragma once

#include "base/dtype.h"

// The element types that hold quantised values: integers of less than a byte, and floats of at most
// one. The narrow integers are integers like any other. The narrow floats can be converted, moved
// and compared, but have no arithmetic, so `is_float` is false for them.

namespace plait {

/// Whether elements share bytes. They then form one stream of bits, lowest first.
bool is_packed(DType dtype);
bool is_narrow_float(DType dtype);

/// Gives int8 or uint8 for a packed integer, uint8 for the bits of a narrow float, and any other
/// type itself.
DType unpacked_type(DType dtype);

/// The layout of a narrow float or a half. The codes are those of positive numbers.
struct NarrowFormat {
  static const NarrowFormat& of(DType dtype);

  /// A format of only powers of two has no sign, no zero and no subnormal numbers either.
  bool has_only_powers() const { return fraction_bits == 0; }
  bool has_infinity() const { return overflow_code > largest_code && overflow_code != nan_code; }
  bool has_negative_zero() const { return nan_code != sign_bit(); }
  int sign_bit() const { return 1 << (exponent_bits + fraction_bits); }

  /// Gives the code of `value`, rounded to nearest even.
  int encode(double value) const;
  double decode(int code) const;

  int exponent_bits;
  int fraction_bits;
  int bias;
  int largest_code;
  /// The code for a number that is too large: infinity, or else NaN, or else the largest number.
  int overflow_code;
  /// The code for NaN, which is zero in a format without NaN.
  int nan_code;
};

}  // namespace plait
