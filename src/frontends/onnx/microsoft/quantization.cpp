#include "frontends/onnx/operators/translations.h"
#include "plait/activations.h"
#include "plait/layers.h"

// ONNX Runtime's operators on 8-bit codes. Products are exact. The others work on the numbers that
// the codes stand for, in float32, and fuse with the conversions on either side.

namespace plait::onnx {
namespace {

using namespace ops;

/// The numbers that the input `first` stands for, with the scale and zero point that follow it.
Tensor dequantized_input(const Call& call, int first) {
  const Quantized x = quantized_input(call, first, first + 1, first + 2);
  return Quantized{x.codes, per_tensor(x.scale), per_tensor(x.zero_point)}.values();
}

/// `values` in the type of the input `like`, by the scale at `position` and the zero point after
/// it.
Tensor quantized_output(const Call& call, const Tensor& values, int like, int position) {
  const Quantized y = quantized_input(call, like, position, position + 1);
  return round_to_codes(values / cast(per_tensor(y.scale), DType::Float32),
                        per_tensor(y.zero_point), y.codes.dtype());
}

Translation qlinear_unary(Tensor (*function)(Call&, const Tensor&)) {
  return [function](Call& call) {
    return quantized_output(call, function(call, dequantized_input(call, 0)), 0, 3);
  };
}

Translation qlinear_binary(MapOp op) {
  return [op](Call& call) {
    const Tensor result = elementwise(op, {dequantized_input(call, 0), dequantized_input(call, 3)});
    return quantized_output(call, result, 0, 6);
  };
}

/// Runs `function` on [batch, channels, spatial...], wherever the node has its channels.
Tensor with_channels_first(Call& call, const Tensor& x, Tensor (*function)(Call&, const Tensor&)) {
  if (rank_of(x) < 3) fail<ArgumentError>("{} has no spatial axis", type_of(x));
  if (!call.flag("channels_last")) return function(call, x);
  return moveaxis(function(call, moveaxis(x, -1, 1)), 1, -1);
}

Tensor qlinear_global_average(Call& call, const Tensor& x) {
  return with_channels_first(call, x, [](Call&, const Tensor& image) {
    return mean_over(image, axis_range(2, rank_of(image) - 2));
  });
}

/// The attribute `opset` says which Softmax it stands for.
Tensor qlinear_softmax(Call& call, const Tensor& x) {
  const int axis = normalize_axis(call.integer("axis", -1), rank_of(x), "softmax");
  if (call.required<int64_t>("opset") >= 13) return softmax(x, axis);
  return reshape(softmax(flatten(x, axis), -1), shape_of(x));
}

Tensor qlinear_mean(Call& call, const Tensor& x) {
  const auto listed = call.required<Sizes>("axes");
  const Sizes axes = listed.empty() ? listed_axes({}, rank_of(x)) : listed;
  return mean(x, axes, call.required<int64_t>("keepdims") != 0);
}

Results translate_qlinear_where(Call& call) {
  const Tensor chosen =
      where(call.input(0), dequantized_input(call, 1), dequantized_input(call, 4));
  return quantized_output(call, chosen, 1, 7);
}

Results translate_qlinear_concat(Call& call) {
  Tensors pieces;
  for (int first = 2; first < std::max(call.input_count(), 3); first += 3) {
    pieces.push_back(quantized_output(call, dequantized_input(call, first), 2, 0));
  }
  return concat(pieces, call.required<int64_t>("axis"));
}

/// The product in float32, with the bias that is input `bias`.
Tensor scaled_product(const Call& call, const Quantized& left, const Quantized& right, int bias) {
  const Tensor sums = multiply_codes(left, right);
  Tensor product =
      scale_sums(sums, cast(left.scale, DType::Float32) * cast(right.scale, DType::Float32));
  if (!call.has_input(bias)) return product;
  return product +
         broadcast_operand(cast(call.input(bias), DType::Float32), shape_of(sums), "the bias");
}

Results translate_dynamic_quantize_matmul(Call& call) {
  return scaled_product(call, quantize_by_range(call.input(0)), quantized_input(call, 1, 2, 3), 4);
}

Results translate_matmul_integer_to_float(Call& call) {
  const Quantized left = quantized_input(call, 0, 2, 4);
  return cast(scaled_product(call, left, quantized_input(call, 1, 3, 5), 6), left.scale.dtype());
}

Results translate_qgemm(Call& call) {
  const auto operand = [&](int first, std::string_view transposed) {
    Quantized x = quantized_input(call, first, first + 1, first + 2);
    if (rank_of(x.codes) != 2) fail<ArgumentError>("expected a matrix, got {}", type_of(x.codes));
    if (call.flag(transposed)) x.codes = matrix_transpose(x.codes);
    x.scale = cast(x.scale, DType::Float32);
    return x;
  };
  const Quantized left = operand(0, "transA");
  const Quantized right = operand(3, "transB");
  Tensor sums = multiply_codes({left.codes, {}, per_tensor(left.zero_point)}, right);
  if (call.has_input(6)) {
    const Tensor bias = broadcast_operand(call.input(6), shape_of(sums), "the bias");
    sums = elementwise(MapOp::Add, {sums, bias});
  }
  const Tensor unit = call.real("alpha", 1) * per_tensor(left.scale) * right.scale;
  if (!call.has_input(7) && !call.has_input(8)) return scale_sums(sums, unit);
  return requantize_sums(sums, unit, call.input(7), call.input(8));
}

/// Only the weights stay quantised. The activations keep their precision.
Results translate_dynamic_quantize_lstm(Call& call) {
  const auto weights = [&](int codes_at, int scale_at) {
    const Expr directions = shape_of(input_of_rank(call, codes_at, 3))[0];
    const auto for_columns = [&](const Tensor& parameter) {
      const Tensor rows = reshape(parameter, {directions, 1, -1});
      return broadcast_operand(rows, shape_of(call.input(codes_at)), "a scale or a zero point");
    };
    const Quantized w = quantized_input(call, codes_at, scale_at, scale_at + 1);
    return matrix_transpose(
        Quantized{w.codes, for_columns(w.scale), for_columns(call.input(scale_at + 1))}.values());
  };
  return lstm_with_weights(call, weights(1, 8), weights(2, 10));
}

}  // namespace

OperatorTable microsoft_quantization_operators() {
  return {
      {"com.microsoft::DequantizeLinear", translate_dequantize_linear},
      {"com.microsoft::DynamicQuantizeLSTM", translate_dynamic_quantize_lstm},
      {"com.microsoft::DynamicQuantizeMatMul", translate_dynamic_quantize_matmul},
      {"com.microsoft::GatherBlockQuantized", translate_gather_block_quantized},
      {"com.microsoft::MatMulBnb4", translate_matmul_bnb4},
      {"com.microsoft::MatMulIntegerToFloat", translate_matmul_integer_to_float},
      {"com.microsoft::MatMulNBits", translate_matmul_nbits},
      {"com.microsoft::NhwcMaxPool",
       [](Call& call) { return moveaxis(max_pool(call, moveaxis(call.input(0), -1, 1)), 1, -1); }},
      {"com.microsoft::QGemm", translate_qgemm},
      {"com.microsoft::QLinearAdd", qlinear_binary(MapOp::Add)},
      {"com.microsoft::QLinearAveragePool", qlinear_unary([](Call& call, const Tensor& x) {
         return with_channels_first(call, x, average_pool);
       })},
      {"com.microsoft::QLinearConcat", translate_qlinear_concat},
      {"com.microsoft::QLinearConv",
       [](Call& call) { return with_channels_first(call, call.input(0), convolve_quantized); }},
      {"com.microsoft::QLinearGlobalAveragePool", qlinear_unary(qlinear_global_average)},
      {"com.microsoft::QLinearLeakyRelu", qlinear_unary([](Call& call, const Tensor& x) {
         return leaky_relu(x, call.real("alpha", 0.01F));
       })},
      {"com.microsoft::QLinearMul", qlinear_binary(MapOp::Multiply)},
      {"com.microsoft::QLinearReduceMean", qlinear_unary(qlinear_mean)},
      {"com.microsoft::QLinearSigmoid",
       qlinear_unary([](Call&, const Tensor& x) { return sigmoid(x); })},
      {"com.microsoft::QLinearSoftmax", qlinear_unary(qlinear_softmax)},
      {"com.microsoft::QLinearWhere", translate_qlinear_where},
      {"com.microsoft::QuantizeLinear", translate_quantize_linear},
  };
}

}  // namespace plait::onnx
