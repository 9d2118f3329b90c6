#include "base/text.h"
#include "frontends/onnx/element_types.h"
#include "frontends/onnx/operators.h"
#include "graph/assumptions.h"
#include "ops/core/checks.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/views.h"
#include "ops/quantization/bit_fields.h"

// Pack and Unpack, which store small codes in words.

namespace plait::onnx {
namespace {

using namespace ops;

/// How Pack and Unpack arrange codes: `group_size` digits make one field of `bits` bits.
struct CodePacking {
  explicit CodePacking(Call& call)
      : axis(normalize_axis(call.integer("axis", -1), rank_of(call.input(0)), "packing")) {
    const std::optional<int64_t> code_bits = call.find<int64_t>("bits");
    if (code_bits && (*code_bits < 1 || *code_bits > 8)) {
      fail<ArgumentError>("bits must be from 1 to 8, not {}", *code_bits);
    }
    if (code_bits && (call.find<int64_t>("radix") || call.find<int64_t>("group_size"))) {
      throw ArgumentError("bits excludes radix and group_size");
    }
    radix = code_bits ? 1 << *code_bits : call.required<int64_t>("radix");
    group_size = code_bits ? 1 : call.required<int64_t>("group_size");
    int64_t combinations = 1;
    bool is_valid = radix >= 2 && radix <= 256 && group_size >= 1;
    for (int64_t digit = 0; is_valid && digit < group_size; ++digit) {
      places.emplace_back(combinations);
      is_valid = !__builtin_mul_overflow(combinations, radix, &combinations);
    }
    if (!is_valid) {
      fail<ArgumentError>("groups of {} digits in radix {} are out of range", group_size, radix);
    }
    while ((combinations - 1) >> bits != 0) ++bits;
  }

  /// What each digit of a group is worth.
  Tensor place_values() const {
    return literal(bits <= 32 ? DType::UInt32 : DType::UInt64, {group_size}, places);
  }

  int axis;
  int64_t radix = 2;
  int64_t group_size = 1;
  int bits = 0;
  std::vector<Expr> places;
};

void check_word_type(DType dtype) {
  if (dtype == DType::UInt8 || dtype == DType::UInt32) return;
  fail<ArgumentError>("the words must be uint8 or uint32, not {}", dtype_name(dtype));
}

Results translate_pack(Call& call) {
  const CodePacking packing(call);
  const DType word = element_type(call.integer("output_type", 2));
  check_word_type(word);
  Tensor fields = moveaxis(call.input(0), packing.axis, -1);
  if (fields.dtype() != DType::UInt8) refuse_type("Pack", fields.dtype());
  if (packing.group_size > 1) {
    const int last = rank_of(fields) - 1;
    const Expr length = shape_of(fields).back();
    const Shape groups = joined(part(shape_of(fields), 0, last),
                                {ceil_divide(length, packing.group_size), packing.group_size});
    const Indices at = identity_indices(groups);
    const Expr position = at[last] * packing.group_size + at[last + 1];
    Tensor digits = reindex_or(fields, groups, joined(part(at, 0, last), {position}),
                               {length - 1 - position}, scalar_like(fields, 0));
    fields = squeeze(sum_over(digits * packing.place_values(), {-1}), -1);
  }
  return moveaxis(pack_fields(fields, packing.bits, word), -1, packing.axis);
}

Results translate_unpack(Call& call) {
  const CodePacking packing(call);
  const Tensor words = moveaxis(call.input(0), packing.axis, -1);
  check_word_type(words.dtype());
  const Shape counts = call.sizes(1);
  if (counts.size() != 1 || !assume_at_least(counts[0], 0)) {
    throw ArgumentError("the count must be one number that is not negative");
  }
  const Expr needed = ceil_divide(ceil_divide(counts[0], packing.group_size) * packing.bits,
                                  bit_width(words.dtype()));
  if (!assume_equal(shape_of(words).back(), needed)) {
    fail<ArgumentError>("{} codes take {} words along axis {}, but the input is {}", counts[0],
                        needed, packing.axis, type_of(call.input(0)));
  }
  const Shape shape = joined(part(shape_of(words), 0, rank_of(words) - 1), counts);
  Indices at = identity_indices(shape);
  const Expr position = at.back();
  at.back() = floor_divide(position, packing.group_size);
  Tensor codes = read_fields(words, packing.bits, shape, at);
  if (packing.group_size > 1) {
    const Tensor places =
        reindex(packing.place_values(), shape, {modulo(position, packing.group_size)});
    codes = fmod(trunc_divide(codes, places), packing.radix);
  }
  return moveaxis(cast(codes, DType::UInt8), -1, packing.axis);
}

}  // namespace

OperatorTable code_packing_operators() {
  return {
      {"Pack", translate_pack},
      {"Unpack", translate_unpack},
  };
}

}  // namespace plait::onnx
