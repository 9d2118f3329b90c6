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

}  // namespace plait::ops
