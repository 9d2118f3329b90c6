#include "ops/quantization/bit_fields.h"

#include <numeric>

#include "ops/core/creation.h"
#include "ops/core/elementwise.h"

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

}  // namespace plait::ops
