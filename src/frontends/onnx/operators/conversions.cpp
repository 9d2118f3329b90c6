#include <charconv>

#include "base/narrow_types.h"
#include "frontends/onnx/operators.h"
#include "ops/quantization/bit_fields.h"
#include "runtime/builtins/strings.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// ONNX leaves negative numbers open. Its reference drops the sign.
Tensor to_power_of_two(const Tensor& x, bool saturates, std::string_view rounding) {
  constexpr DType powers = DType::Float8E8M0;
  const Tensor magnitude = abs(to_double_or_odd(x));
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

/// Reads the bits of `x` as another type of the same width.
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

}  // namespace

OperatorTable conversion_operators() {
  return {
      {"BitCast",
       [](Call& call) {
         return reinterpret_bits(call.input(0), element_type(call.required<int64_t>("to")));
       }},
      {"Cast", translate_cast},
      {"CastLike", [](Call& call) { return cast_as_specified(call, call.input(1).dtype()); }},
  };
}

}  // namespace plait::onnx
