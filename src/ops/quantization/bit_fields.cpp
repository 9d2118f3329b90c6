#include "ops/quantization/bit_fields.h"

#include <numeric>

#include "ops/core/core.h"

namespace plait::ops {
namespace {

/// The most pieces of a stream that one of another size overlaps, when both start at bit 0.
int most_overlapped(int own_bits, int piece_bits) {
  const int latest_start = piece_bits - std::gcd(own_bits, piece_bits);
  return (latest_start + own_bits + piece_bits - 1) / piece_bits;
}

/// Cuts the stream of bits in the last axis of `pieces` anew, into elements of `own_bits`. The
/// result, of type `wide`, still has the bits that follow each element.
Tensor recut_stream(const Tensor& pieces, int piece_bits, int own_bits, DType wide,
                    const Shape& shape, Indices indices) {
  const Expr start = indices.back() * own_bits;
  const Expr skipped = modulo(start, piece_bits);
  const auto shift_by = [&](const Expr& amount) { return cast(iota(shape, amount), wide); };
  indices.back() = floor_divide(start, piece_bits);
  Tensor result = cast(reindex(pieces, shape, indices), wide);
  if (skipped != 0) result = result >> shift_by(skipped);
  for (int n = 1; n < most_overlapped(own_bits, piece_bits); ++n) {
    indices.back() = indices.back() + 1;
    const Expr room = shape_of(pieces).back() - 1 - indices.back();
    const Tensor next = reindex_or(pieces, shape, indices, {room}, scalar_like(pieces, 0));
    const int amount = n * piece_bits;
    result = result | (skipped == 0 ? cast(next, wide) << amount
                                    : cast(next, wide) << shift_by(amount - skipped));
  }
  return result;
}

Shape with_row_length(const Tensor& x, const Expr& length) {
  return joined(part(shape_of(x), 0, rank_of(x) - 1), {length});
}

}  // namespace

Tensor read_fields(const Tensor& words, int bits, const Shape& shape, Indices indices) {
  const int word_bits = bit_width(words.dtype());
  const DType wide = bits <= word_bits ? words.dtype() : DType::UInt64;
  if (contains(shape, 0)) return zeros_of({wide, shape});
  const Tensor fields = recut_stream(words, word_bits, bits, wide, shape, std::move(indices));
  return bits == bit_width(wide) ? fields : fields & ((uint64_t{1} << bits) - 1);
}

Tensor unpack_fields(const Tensor& words, int bits, const Expr& length) {
  const Shape shape = with_row_length(words, length);
  return read_fields(words, bits, shape, identity_indices(shape));
}

Tensor pack_fields(const Tensor& fields, int bits, DType word) {
  const int word_bits = bit_width(word);
  const Shape shape =
      with_row_length(fields, ceil_divide(shape_of(fields).back() * bits, word_bits));
  if (contains(shape, 0)) return zeros_of({word, shape});
  const DType wide = bits <= word_bits ? word : DType::UInt64;
  return cast(recut_stream(fields, bits, word_bits, wide, shape, identity_indices(shape)), word);
}

DigitPacking::DigitPacking(int64_t radix, int64_t group_size)
    : radix_(radix), group_size_(group_size) {
  int64_t combinations = 1;
  bool is_valid = radix >= 2 && radix <= 256 && group_size >= 1;
  for (int64_t digit = 0; is_valid && digit < group_size; ++digit) {
    places_.emplace_back(combinations);
    is_valid = !__builtin_mul_overflow(combinations, radix, &combinations);
  }
  if (!is_valid) {
    fail<ArgumentError>("groups of {} digits in radix {} are out of range", group_size, radix);
  }
  while ((combinations - 1) >> bits_ != 0) ++bits_;
}

Tensor DigitPacking::place_values() const {
  return literal(bits_ <= 32 ? DType::UInt32 : DType::UInt64, {group_size_}, places_);
}

Expr DigitPacking::words_for(const Expr& length, DType word) const {
  return ceil_divide(ceil_divide(length, group_size_) * bits_, bit_width(word));
}

Tensor DigitPacking::pack(const Tensor& digits, DType word) const {
  if (group_size_ == 1) return pack_fields(digits, bits_, word);
  const int last = rank_of(digits) - 1;
  const Expr length = shape_of(digits).back();
  const Shape shape =
      joined(with_row_length(digits, ceil_divide(length, group_size_)), {group_size_});
  const Indices at = identity_indices(shape);
  const Expr position = at[last] * group_size_ + at[last + 1];
  const Tensor groups = reindex_or(digits, shape, joined(part(at, 0, last), {position}),
                                   {length - 1 - position}, scalar_like(digits, 0));
  return pack_fields(squeeze(sum_over(groups * place_values(), {-1}), -1), bits_, word);
}

Tensor DigitPacking::unpack(const Tensor& words, const Expr& length) const {
  const Shape shape = with_row_length(words, length);
  Indices at = identity_indices(shape);
  const Expr position = at.back();
  at.back() = floor_divide(position, group_size_);
  const Tensor groups = read_fields(words, bits_, shape, at);
  if (group_size_ == 1) return cast(groups, DType::UInt8);
  const Tensor places = reindex(place_values(), shape, {modulo(position, group_size_)});
  return cast(fmod(trunc_divide(groups, places), radix_), DType::UInt8);
}

}  // namespace plait::ops
