#include "onnx/operators/conversions.h"

#include <charconv>

#include "base/narrow_types.h"
#include "base/text.h"
#include "graph/assumptions.h"
#include "onnx/element_types.h"
#include "onnx/host_calls.h"
#include "onnx/operators.h"
#include "ops/bit_fields.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"
#include "runtime/strings.h"

// Casts, and the packing of small codes into words.

namespace plait::onnx {
namespace {

using namespace ops;

/// Nothing is lost on the way to it that a narrow float would keep.
DType exact_float_type(DType dtype) {
  return dtype == DType::Float64 ? DType::Float64 : DType::Float32;
}

/// ONNX leaves negative numbers open. Its reference drops the sign.
Tensor to_power_of_two(const Tensor& x, bool saturates, std::string_view rounding) {
  constexpr DType powers = DType::Float8E8M0;
  const Tensor magnitude = abs(cast(x, DType::Float64));
  const Tensor bounded =
      clip(magnitude, Scalar::lowest(powers).real(), Scalar::highest(powers).real());
  Tensor chosen = cast(cast(bounded, powers), DType::Float64);
  if (rounding == "up") chosen = where(chosen < bounded, chosen * 2, chosen);
  if (rounding == "down") chosen = where(chosen > bounded, chosen / 2, chosen);
  return cast(saturates ? chosen : where(magnitude == bounded, chosen, std::nan("")), powers);
}

/// ONNX leaves floats that are out of range open. Its reference makes them 0.
Tensor float_to_packed_integer(const Tensor& x, DType dtype) {
  const Tensor whole = cast(x, DType::Int32);
  const Tensor narrowed = cast(whole, dtype);
  return where(narrowed == whole, narrowed, 0);
}

Tensor numbers_to_text(const Tensor& x) {
  if (x.dtype() == DType::Bool) return cast(cast(x, DType::UInt8), DType::String);
  Tensor digits = cast(x, DType::String);
  if (is_integer(x.dtype())) return digits;
  const auto word = [](std::string spelling) {
    return constant(string_array({}, {std::move(spelling)}));
  };
  const Tensor infinite = where(signbit(x), word("-INF"), word("INF"));
  return where(isnan(x), word("NaN"), where(isinf(x), infinite, digits));
}

template <class Number>
std::optional<Number> parse_whole_text(std::string_view digits) {
  Number number{};
  const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  const bool is_valid = problem == std::errc() && end == digits.data() + digits.size();
  return is_valid ? std::optional(number) : std::nullopt;
}

/// A double would lose the last digits of a long integer, so it stands in only for other numbers.
void refine_parsed_integers(std::span<const Array> inputs, std::span<const Array> outputs,
                            const plait::Attributes& /*attributes*/) {
  const Array& result = outputs[0];
  for (int64_t n = 0, size = result.size(); n < size; ++n) {
    std::string_view digits = string_at(inputs[0], n);
    digits.remove_prefix(std::min(digits.find_first_not_of(" +"), digits.size()));
    digits = digits.substr(0, digits.find(' '));
    const std::optional<int64_t> exact =
        digits.starts_with('-') ? parse_whole_text<int64_t>(digits)
                                : std::optional<int64_t>(parse_whole_text<uint64_t>(digits));
    (exact ? Scalar::from_integer(*exact, result.dtype) : inputs[1].at(n).cast(result.dtype))
        .store(result.data(), n);
  }
}

Tensor cast_as_specified(Call& call, DType dtype) {
  const bool saturates = call.flag("saturate", true);
  const std::string rounding = call.choice("round_mode", {"up", "down", "nearest"});
  const Tensor& given = call.input(0);
  if (given.dtype() == dtype) return given;
  if (is_complex(given.dtype()) || is_complex(dtype)) return astype(given, dtype);
  if (dtype == DType::String) return numbers_to_text(given);
  const bool is_text = given.dtype() == DType::String;
  const Tensor x = is_text ? cast(given, DType::Float64) : given;
  if (is_text && is_integer(dtype)) {
    return call_host("parse_integers", refine_parsed_integers, {given, x},
                     {{dtype, shape_of(x)}})[0];
  }
  if (dtype == DType::Float8E8M0) return to_power_of_two(x, saturates, rounding);
  if (is_narrow_float(dtype)) return to_narrow_float(x, dtype, saturates);
  const bool has_fractions = is_float(x.dtype()) || is_narrow_float(x.dtype());
  return is_packed(dtype) && has_fractions ? float_to_packed_integer(x, dtype) : cast(x, dtype);
}

Results translate_cast(Call& call) {
  if (call.opset() < 6) throw UnsupportedError("before opset 6, it is not supported");
  return cast_as_specified(call, element_type(call.required<int64_t>("to")));
}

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

Tensor to_narrow_float(const Tensor& x, DType dtype, bool saturates) {
  if (!saturates) return cast(x, dtype);
  const double largest = Scalar::highest(dtype).real();
  return cast(clip(cast(x, exact_float_type(x.dtype())), -largest, largest), dtype);
}

Tensor reinterpret_bits(const Tensor& x, DType dtype) {
  if (bit_width(x.dtype()) != bit_width(dtype) || x.dtype() == DType::String ||
      dtype == DType::String) {
    fail<ArgumentError>("the bits of {} cannot be read as {}", dtype_name(x.dtype()),
                        dtype_name(dtype));
  }
  const auto is_whole = [](DType type) { return is_integer(type) || type == DType::Bool; };
  if (x.dtype() == dtype || (is_whole(x.dtype()) && is_whole(dtype))) return cast(x, dtype);
  if (dtype == DType::Bool) return cast(reinterpret_bits(x, DType::UInt8), dtype);
  // A kernel holds half types as float32, which would change the bits of a NaN. A copy does not.
  const auto copy_bytes = [](std::span<const Array> inputs, std::span<const Array> outputs,
                             const plait::Attributes&) {
    std::ranges::copy(inputs[0].bytes(), outputs[0].data());
  };
  return call_host("copy_bits", copy_bytes, {x}, {{dtype, shape_of(x)}})[0];
}

OperatorTable conversion_operators() {
  return {
      {"BitCast",
       [](Call& call) {
         return reinterpret_bits(call.input(0), element_type(call.required<int64_t>("to")));
       }},
      {"Cast", translate_cast},
      {"CastLike", [](Call& call) { return cast_as_specified(call, call.input(1).dtype()); }},
      {"Pack", translate_pack},
      {"Unpack", translate_unpack},
  };
}

}  // namespace plait::onnx
