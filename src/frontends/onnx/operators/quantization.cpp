#include "frontends/onnx/operators/quantization.h"

#include "base/narrow_types.h"
#include "base/text.h"
#include "frontends/onnx/element_types.h"
#include "frontends/onnx/operators/conversions.h"
#include "frontends/onnx/operators/convolution.h"
#include "graph/assumptions.h"
#include "ops/core/checks.h"
#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/views.h"
#include "ops/linalg/linear_algebra.h"

namespace plait::onnx {
namespace {

using namespace ops;

void check_code_type(DType dtype) {
  if ((is_integer(dtype) && bit_width(dtype) <= 32) || is_narrow_float(dtype)) return;
  fail<ArgumentError>("{} does not hold quantised values", dtype_name(dtype));
}

/// The codes less their zero point, in the type `wide`.
Tensor centered_codes(const Tensor& codes, const std::optional<Tensor>& zero_point, DType wide) {
  check_code_type(codes.dtype());
  if (!zero_point) return cast(codes, wide);
  if (zero_point->dtype() != codes.dtype()) {
    fail<ArgumentError>("the zero point of {} cannot be {}", type_of(codes), type_of(*zero_point));
  }
  return cast(codes, wide) -
         broadcast_operand(cast(*zero_point, wide), shape_of(codes), "the zero point");
}

bool is_one_element(const Tensor& parameter) { return element_count(shape_of(parameter)) == 1; }

/// One value for all of `x`, or a vector with one for each position along `axis`.
Tensor per_axis(const Tensor& parameter, const Tensor& x, int64_t axis) {
  const int rank = rank_of(x);
  if (is_one_element(parameter) || rank_of(parameter) != 1 || axis < -rank || axis >= rank) {
    return per_tensor(parameter);
  }
  const int along = normalize_axis(axis, rank, "quantisation");
  const Expr& length = shape_of(parameter)[0];
  if (assume_equal(length, shape_of(x)[along])) {
    return reshape(parameter, joined({length}, Shape(rank - 1 - along, 1)));
  }
  if (assume_equal(length, 1)) return per_tensor(parameter);
  fail<ArgumentError>("the scale or zero point {} does not fit axis {} of {}", type_of(parameter),
                      axis, type_of(x));
}

std::optional<Tensor> per_axis(const std::optional<Tensor>& parameter, const Tensor& x,
                               int64_t axis) {
  return parameter ? std::optional(per_axis(*parameter, x, axis)) : std::nullopt;
}

/// For a matrix whose `axis` is -2 for rows or -1 for columns. It must not vary along the other.
Tensor per_line(const Tensor& parameter, const Tensor& matrix, int axis) {
  if (rank_of(matrix) < 2) return per_tensor(parameter);
  if (rank_of(parameter) < 2) return per_axis(parameter, matrix, axis);
  if (assume_equal(shape_of(parameter).rbegin()[axis == -1 ? 1 : 0], 1)) return parameter;
  fail<ArgumentError>("the scale or zero point {} varies within a {} of {}", type_of(parameter),
                      axis == -1 ? "column" : "row", type_of(matrix));
}

/// The three inputs of QuantizeLinear or DequantizeLinear, made to broadcast to the first.
Quantized with_granularity(Call& call) {
  Quantized inputs = Quantized::from_inputs(call, 0, 1, 2);
  const Tensor& x = inputs.codes;
  const int64_t axis = call.integer("axis", 1);
  const int64_t block_size = call.integer("block_size", 0);
  if (block_size < 0) fail<ArgumentError>("the block size {} is negative", block_size);
  const auto spread = [&](const Tensor& parameter) {
    if (block_size == 0 || is_one_element(parameter)) return per_axis(parameter, x, axis);
    return per_block(parameter, shape_of(x), normalize_axis(axis, rank_of(x), "quantisation"),
                     block_size);
  };
  inputs.scale = spread(inputs.scale);
  if (inputs.zero_point) inputs.zero_point = spread(*inputs.zero_point);
  return inputs;
}

/// An attribute that names an element type, or is 0 for `otherwise`.
DType chosen_type(Call& call, std::string_view name, DType otherwise) {
  const int64_t code = call.integer(name, 0);
  return code == 0 ? otherwise : element_type(code);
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
  return multiply_codes(call.input(0), call.optional_input(2), call.input(1),
                        call.optional_input(3));
}

/// Codes for the `sums` of products, of which each unit is worth `unit`. The result's scale and
/// zero point are inputs 6 and 7.
Tensor requantize_sums(const Call& call, const Tensor& sums, const Tensor& unit) {
  const Tensor factor = unit / cast(per_tensor(call.input(6)), DType::Float32);
  return round_to_codes(
      cast(sums, DType::Float32) * broadcast_operand(factor, shape_of(sums), "the scales"),
      per_tensor(call.input(7)), call.input(7).dtype());
}

Results translate_qlinear_matmul(Call& call) {
  const Quantized left = Quantized::from_inputs(call, 0, 1, 2);
  const Quantized right = Quantized::from_inputs(call, 3, 4, 5);
  const bool has_vector = rank_of(left.codes) < 2 || rank_of(right.codes) < 2;
  const auto scale_of = [&](const Quantized& operand, int axis) {
    const Tensor factor = cast(operand.scale, DType::Float32);
    return has_vector ? per_tensor(factor) : per_line(factor, operand.codes, axis);
  };
  return requantize_sums(call,
                         multiply_codes(left.codes, left.zero_point, right.codes, right.zero_point),
                         scale_of(left, -2) * scale_of(right, -1));
}

/// The zero points come off first, so that the padding stands for 0.
Tensor convolve_codes(Call& call, const Tensor& x, const std::optional<Tensor>& x_zero,
                      const Tensor& weight, const std::optional<Tensor>& weight_zero,
                      const std::optional<Tensor>& bias) {
  for (const DType dtype : {x.dtype(), weight.dtype()}) {
    if (!is_integer(dtype)) refuse_type("an integer convolution", dtype);
  }
  return convolve(call, centered_codes(x, per_tensor(x_zero), DType::Int32),
                  centered_codes(weight, per_axis(weight_zero, weight, 0), DType::Int32), bias);
}

Results translate_conv_integer(Call& call) {
  return convolve_codes(call, call.input(0), call.optional_input(2), call.input(1),
                        call.optional_input(3), std::nullopt);
}

}  // namespace

Quantized Quantized::from_inputs(const Call& call, int codes_at, int scale_at, int zero_point_at) {
  const DType dtype = call.input(scale_at).dtype();
  if (!is_float(dtype) && dtype != DType::Int32 && dtype != DType::Float8E8M0) {
    fail<ArgumentError>("a scale cannot be {}", dtype_name(dtype));
  }
  return {call.input(codes_at), call.input(scale_at), call.optional_input(zero_point_at)};
}

Tensor Quantized::values() const {
  return centered_codes(codes, zero_point, DType::Float32) * cast(scale, DType::Float32);
}

Tensor round_to_codes(const Tensor& steps, const std::optional<Tensor>& zero_point, DType dtype,
                      bool saturates) {
  check_code_type(dtype);
  if (zero_point && zero_point->dtype() != dtype) {
    fail<ArgumentError>("the zero point must be {}, not {}", dtype_name(dtype),
                        type_of(*zero_point));
  }
  Tensor codes = cast(steps, arithmetic_type(steps.dtype()));
  if (is_integer(dtype)) codes = round(codes);
  if (zero_point) codes = codes + cast(*zero_point, codes.dtype());
  // A cast from floats to integers saturates.
  return is_integer(dtype) ? cast(codes, dtype) : to_narrow_float(codes, dtype, saturates);
}

Quantized quantize_by_range(const Tensor& x) {
  if (x.dtype() != DType::Float32) refuse_type("dynamic quantisation", x.dtype());
  const Sizes axes = listed_axes({}, rank_of(x));
  const Tensor low = minimum(reshape(min_over(x, axes), {}), 0);
  const Tensor high = maximum(reshape(max_over(x, axes), {}), 0);
  const Tensor step = where(high == low, 1, (high - low) / 255);
  const Tensor zero_point = round_to_codes(-low / step, std::nullopt, DType::UInt8);
  return {round_to_codes(x / step, zero_point, DType::UInt8), step, zero_point};
}

Tensor per_tensor(const Tensor& parameter) {
  if (assume_equal(element_count(shape_of(parameter)), 1)) return reshape(parameter, {});
  fail<ArgumentError>("expected one scale or zero point, got {}", type_of(parameter));
}

std::optional<Tensor> per_tensor(const std::optional<Tensor>& parameter) {
  return parameter ? std::optional(per_tensor(*parameter)) : std::nullopt;
}

Tensor per_block(const Tensor& parameter, const Shape& shape, int axis, int64_t block_size) {
  Shape blocks = shape;
  blocks[axis] = ceil_divide(shape[axis], block_size);
  if (!std::ranges::equal(shape_of(parameter), blocks, assume_equal)) {
    fail<ArgumentError>("blocks of {} along axis {} of [{}] take parameters of shape [{}], not {}",
                        block_size, axis, join(shape), join(blocks), type_of(parameter));
  }
  Indices at = identity_indices(shape);
  at[axis] = floor_divide(at[axis], block_size);
  return reindex(parameter, shape, at);
}

Tensor multiply_codes(const Tensor& left, const std::optional<Tensor>& left_zero,
                      const Tensor& right, const std::optional<Tensor>& right_zero) {
  const bool is_exact = is_integer(left.dtype()) && is_integer(right.dtype());
  const auto factor = [&](const Tensor& codes, std::optional<Tensor> zero_point, int axis) {
    if (zero_point) zero_point = per_line(*zero_point, codes, axis);
    return centered_codes(codes, zero_point, is_exact ? DType::Int32 : DType::Float32);
  };
  return matmul(factor(left, left_zero, -2), factor(right, right_zero, -1));
}

Results translate_quantize_linear(Call& call) {
  const auto [x, step, zero_point] = with_granularity(call);
  if (!is_float(x.dtype()) && x.dtype() != DType::Int32) refuse_type("QuantizeLinear", x.dtype());
  // Only opset 23 has a division in a half type. Before it, ONNX Runtime uses float32.
  const bool follows_scale = call.opset() >= 23 && is_float(step.dtype());
  const DType precision =
      chosen_type(call, "precision", follows_scale ? step.dtype() : DType::Float32);
  if (!is_float(precision)) fail<ArgumentError>("the precision cannot be {}", precision);
  const DType dtype =
      chosen_type(call, "output_dtype", zero_point ? zero_point->dtype() : DType::UInt8);
  return round_to_codes(cast(x, precision) / cast(step, precision), zero_point, dtype,
                        call.flag("saturate", true));
}

Results translate_dequantize_linear(Call& call) {
  const Quantized x = with_granularity(call);
  const DType dtype = chosen_type(call, "output_dtype", x.scale.dtype());
  if (!is_float(dtype)) fail<ArgumentError>("the result cannot be {}", dtype_name(dtype));
  return cast(x.values(), dtype);
}

Tensor convolve_quantized(Call& call, const Tensor& x) {
  const Quantized image = Quantized::from_inputs(call, 0, 1, 2);
  const Quantized weight = Quantized::from_inputs(call, 3, 4, 5);
  const Tensor sums = convolve_codes(call, x, image.zero_point, weight.codes, weight.zero_point,
                                     call.optional_input(8));
  return requantize_sums(call, sums,
                         cast(per_tensor(image.scale), DType::Float32) *
                             cast(per_axis(weight.scale, sums, 1), DType::Float32));
}

OperatorTable quantization_operators() {
  return {
      {"ConvInteger", translate_conv_integer},
      {"DequantizeLinear", translate_dequantize_linear},
      {"DequantizePacked", translate_dequantize_packed},
      {"DynamicQuantizeLinear", translate_dynamic_quantize},
      {"MatMulInteger", translate_matmul_integer},
      {"QLinearConv", [](Call& call) { return convolve_quantized(call, call.input(0)); }},
      {"QLinearMatMul", translate_qlinear_matmul},
      {"QuantizeLinear", translate_quantize_linear},
  };
}

}  // namespace plait::onnx
