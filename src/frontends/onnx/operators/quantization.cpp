#include "frontends/onnx/operators/translations.h"
#include "ops/quantization/bit_fields.h"
#include "ops/quantization/dequantize.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// An attribute that names an element type, or is 0 for `otherwise`.
DType chosen_type(Call& call, std::string_view name, DType otherwise) {
  const int64_t code = call.integer(name, 0);
  return code == 0 ? otherwise : element_type(code);
}

Tensor as_output_floats(Call& call, const Tensor& values, DType usual) {
  const DType dtype = chosen_type(call, "output_dtype", usual);
  if (!is_float(dtype)) fail<ArgumentError>("the result cannot be {}", dtype_name(dtype));
  return cast(values, dtype);
}

Results translate_dynamic_quantize(Call& call) {
  const Quantized result = quantize_by_range(call.input(0));
  return Tensors{result.codes, result.scale, result.zero_point.value_or(Tensor())};
}

Results translate_matmul_integer(Call& call) {
  for (const int position : {0, 1}) {
    const DType dtype = call.input(position).dtype();
    if (!is_integer(dtype)) refuse_type("MatMulInteger", dtype);
  }
  return multiply_codes({call.input(0), {}, call.optional_input(2)},
                        {call.input(1), {}, call.optional_input(3)});
}

Results translate_qlinear_matmul(Call& call) {
  const Quantized left = quantized_input(call, 0, 1, 2);
  const Quantized right = quantized_input(call, 3, 4, 5);
  const Tensor sums = multiply_codes(left, right);
  return requantize_sums(sums, product_scale(left, right), call.input(6), call.input(7));
}

/// The zero points come off first, so that the padding stands for 0.
Tensor convolve_codes(Call& call, const Quantized& x, Quantized weight,
                      const std::optional<Tensor>& bias) {
  for (const DType dtype : {x.codes.dtype(), weight.codes.dtype()}) {
    if (!is_integer(dtype)) refuse_type("an integer convolution", dtype);
  }
  if (weight.zero_point) weight.zero_point = per_axis(*weight.zero_point, weight.codes, 0);
  return convolve(call, centered_codes(x.codes, per_tensor(x.zero_point), DType::Int32),
                  centered_codes(weight.codes, weight.zero_point, DType::Int32), bias);
}

Results translate_conv_integer(Call& call) {
  return convolve_codes(call, {call.input(0), {}, call.optional_input(2)},
                        {call.input(1), {}, call.optional_input(3)}, std::nullopt);
}

Results translate_dequantize_packed(Call& call) {
  constexpr std::string_view prefix = "gguf:";
  const auto name = call.required<std::string>("format");
  const QuantizationFormat* format = name.starts_with(prefix)
                                         ? QuantizationFormat::of_blocks(name.substr(prefix.size()))
                                         : nullptr;
  if (format == nullptr) fail<UnsupportedError>("the format {} is not supported", quote(name));
  const Tensor values = dequantize_blocks(call.input(0), *format, call.required<Sizes>("shape"));
  return as_output_floats(call, values, DType::Float32);
}

/// How Pack and Unpack arrange codes.
DigitPacking digit_packing(Call& call) {
  const std::optional<int64_t> bits = call.find<int64_t>("bits");
  if (!bits) return {call.required<int64_t>("radix"), call.required<int64_t>("group_size")};
  if (*bits < 1 || *bits > 8) fail<ArgumentError>("bits must be from 1 to 8, not {}", *bits);
  if (call.find<int64_t>("radix") || call.find<int64_t>("group_size")) {
    throw ArgumentError("bits excludes radix and group_size");
  }
  return {1 << *bits, 1};
}

DType checked_word_type(DType dtype) {
  if (dtype == DType::UInt8 || dtype == DType::UInt32) return dtype;
  fail<ArgumentError>("the words must be uint8 or uint32, not {}", dtype_name(dtype));
}

Results translate_pack(Call& call) {
  const Tensor& codes = call.input(0);
  const int axis = normalize_axis(call.integer("axis", -1), rank_of(codes), "packing");
  const DigitPacking packing = digit_packing(call);
  const DType word = checked_word_type(element_type(call.integer("output_type", 2)));
  if (codes.dtype() != DType::UInt8) refuse_type("Pack", codes.dtype());
  return moveaxis(packing.pack(moveaxis(codes, axis, -1), word), -1, axis);
}

Results translate_unpack(Call& call) {
  const Tensor& words = call.input(0);
  const int axis = normalize_axis(call.integer("axis", -1), rank_of(words), "packing");
  const DigitPacking packing = digit_packing(call);
  const Shape counts = call.sizes(1);
  if (counts.size() != 1 || !assume_at_least(counts[0], 0)) {
    throw ArgumentError("the count must be one number that is not negative");
  }
  const Expr needed = packing.words_for(counts[0], checked_word_type(words.dtype()));
  if (!assume_equal(shape_of(words)[axis], needed)) {
    fail<ArgumentError>("{} codes take {} words along axis {}, but the input is {}", counts[0],
                        needed, axis, type_of(words));
  }
  return moveaxis(packing.unpack(moveaxis(words, axis, -1), counts[0]), -1, axis);
}

}  // namespace

Quantized quantized_input(const Call& call, int codes_at, int scale_at, int zero_point_at) {
  const DType dtype = call.input(scale_at).dtype();
  if (!is_float(dtype) && dtype != DType::Int32 && dtype != DType::Float8E8M0) {
    fail<ArgumentError>("a scale cannot be {}", dtype_name(dtype));
  }
  return {call.input(codes_at), call.input(scale_at), call.optional_input(zero_point_at)};
}

Results translate_quantize_linear(Call& call) {
  const auto [x, scale, zero_point] = quantized_input(call, 0, 1, 2);
  if (!is_float(x.dtype()) && x.dtype() != DType::Int32) refuse_type("QuantizeLinear", x.dtype());
  // Only opset 23 has a division in a half type. Before it, ONNX Runtime uses float32.
  const bool follows_scale = call.opset() >= 23 && is_float(scale.dtype());
  const DType precision =
      chosen_type(call, "precision", follows_scale ? scale.dtype() : DType::Float32);
  if (!is_float(precision)) fail<ArgumentError>("the precision cannot be {}", precision);
  const DType dtype =
      chosen_type(call, "output_dtype", zero_point ? zero_point->dtype() : DType::UInt8);
  return quantize_in_own_type(cast(x, precision), cast(scale, precision), zero_point, dtype,
                              call.integer("axis", 1), call.integer("block_size", 0),
                              call.flag("saturate", true));
}

Results translate_dequantize_linear(Call& call) {
  const auto [codes, scale, zero_point] = quantized_input(call, 0, 1, 2);
  const Tensor values = dequantize(codes, cast(scale, DType::Float32), zero_point,
                                   call.integer("axis", 1), call.integer("block_size", 0));
  return as_output_floats(call, values, scale.dtype());
}

Tensor convolve_quantized(Call& call, const Tensor& x) {
  Quantized image = quantized_input(call, 0, 1, 2);
  image.codes = x;
  const Quantized weight = quantized_input(call, 3, 4, 5);
  const Tensor sums = convolve_codes(call, image, weight, call.optional_input(8));
  const Tensor unit = cast(per_tensor(image.scale), DType::Float32) *
                      cast(per_axis(weight.scale, sums, 1), DType::Float32);
  return requantize_sums(sums, unit, call.input(6), call.input(7));
}

OperatorTable quantization_operators() {
  return {
      {"ConvInteger", translate_conv_integer},
      {"DequantizeLinear", translate_dequantize_linear},
      {"DequantizePacked", translate_dequantize_packed},
      {"DynamicQuantizeLinear", translate_dynamic_quantize},
      {"MatMulInteger", translate_matmul_integer},
      {"Pack", translate_pack},
      {"QLinearConv", [](Call& call) { return convolve_quantized(call, call.input(0)); }},
      {"QLinearMatMul", translate_qlinear_matmul},
      {"QuantizeLinear", translate_quantize_linear},
      {"Unpack", translate_unpack},
  };
}

}  // namespace plait::onnx
