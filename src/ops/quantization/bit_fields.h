#pragma once

#include "graph/primitives.h"

// Unsigned integers of `bits` bits each, which lie one after another in the unsigned words along a
// tensor's last axis, lowest bits first. A field may span words.

namespace plait::ops {

/// The fields at `indices`, of which the last counts fields and not words. The result has the type
/// of the words if that is wide enough, and else uint64.
Tensor read_fields(const Tensor& words, int bits, const Shape& shape, Indices indices);
/// The first `length` fields of each row.
Tensor unpack_fields(const Tensor& words, int bits, const Expr& length);

/// Undoes `unpack_fields`, for unsigned `fields` that fit. Zeros fill up the last word of each row.
Tensor pack_fields(const Tensor& fields, int bits, DType word);

/// Stores digits in any radix: `group_size` of them make one field, lowest first.
class DigitPacking {
 public:
  /// Throws ArgumentError unless a digit fits a byte and a group fits 63 bits.
  DigitPacking(int64_t radix, int64_t group_size);

  /// How many words of type `word` a row of `length` digits takes.
  Expr words_for(const Expr& length, DType word) const;
  Tensor pack(const Tensor& digits, DType word) const;
  /// The first `length` digits of each row, as uint8.
  Tensor unpack(const Tensor& words, const Expr& length) const;

 private:
  Tensor place_values() const;

  int64_t radix_;
  int64_t group_size_;
  int bits_ = 0;
  /// What each digit of a group is worth.
  std::vector<Expr> places_;
};

// The conversions of NarrowFormat, as arithmetic that kernels can do in vectors.

/// The float32 numbers that the integers `codes` are the bits of, in the narrow float type `dtype`.
Tensor decode_floats(const Tensor& codes, DType dtype);

/// The float32 numbers that the unsigned `words` are the bits of, in float16 or float32.
Tensor decode_ieee(const Tensor& words, DType dtype);

/// Converts real numbers to a narrow float type. If it `saturates`, those beyond its range become
/// the largest or the lowest, and otherwise NaN or infinite, where the type has such values.
Tensor to_narrow_float(const Tensor& x, DType dtype, bool saturates);

/// The bits, as uint8, of the real numbers `x` once rounded to the narrow float type `dtype`.
Tensor encode_floats(const Tensor& x, DType dtype);

/// `x` as float64, to be rounded to fewer bits. An integer beyond 2^53 is rounded to odd, so that
/// the next rounding gives what a single one would.
Tensor to_double_or_odd(const Tensor& x);

}  // namespace plait::ops
