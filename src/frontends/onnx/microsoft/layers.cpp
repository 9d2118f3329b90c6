#include "frontends/onnx/operators/translations.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/normalization.h"
#include "plait/activations.h"
#include "plait/linalg.h"

// The layers that ONNX Runtime's optimisers fuse. They are taken apart again here, and Plait's own
// fusion decides what runs together.

namespace plait::onnx {
namespace {

using namespace ops;

/// An input that has a value for each feature of `x`, in the element type of `x`.
Tensor per_feature(const Call& call, int position, const Tensor& x) {
  if (rank_of(x) == 0) fail<ArgumentError>("{} has no axis of features", type_of(x));
  return cast(computed_floats(input_of_shape(call, position, {shape_of(x).back()})), x.dtype());
}

Tensor with_optional_bias(const Call& call, int position, const Tensor& x) {
  return call.has_input(position) ? x + per_feature(call, position, x) : x;
}

Translation biased_gelu(std::string_view approximation) {
  return [approximation](Call& call) {
    const Tensor x = with_optional_bias(call, 1, computed_floats(call.input(0)));
    return cast(gelu(x, approximation), call.input(0).dtype());
  };
}

Results translate_microsoft_gelu(Call& call) {
  return cast(gelu(computed_floats(call.input(0))), call.input(0).dtype());
}

Results translate_quick_gelu(Call& call) {
  const Tensor x = computed_floats(call.input(0));
  return cast(x * sigmoid(x * call.real("alpha", 1.702F)), call.input(0).dtype());
}

Results translate_bias_split_gelu(Call& call) {
  const Tensor x = computed_floats(call.input(0));
  const Tensors halves = split(x + per_feature(call, 1, x), 2, -1);
  return cast(halves[0] * gelu(halves[1]), call.input(0).dtype());
}

Translation skip_layer_norm(bool is_simplified) {
  return [is_simplified](Call& call) {
    call.check_one_element_type();
    const Tensor x = computed_floats(call.input(0));
    const Tensor total = with_optional_bias(
        call, is_simplified ? 3 : 4, x + broadcast_to(computed_floats(call.input(1)), shape_of(x)));
    const Tensor gain = per_feature(call, 2, x);
    const Standardized norm = (is_simplified ? rms_normalize : standardize)(
        total, {rank_of(x) - 1}, call.real("epsilon", 1e-12F));
    const Tensor result =
        is_simplified ? norm.value * gain : with_optional_bias(call, 3, norm.value * gain);
    const DType dtype = call.input(0).dtype();
    return Tensors{cast(result, dtype), cast(norm.mean, DType::Float32),
                   cast(norm.inverse_deviation, DType::Float32), cast(total, dtype)};
  };
}

/// Gives the numbers that some of the elements of the input at a position stand for.
using Decoder = std::function<Tensor(int position, const Tensor& elements)>;

Tensor summed_embeddings(const Call& call, const std::optional<Tensor>& places,
                         const Decoder& decode) {
  const Shape tokens = shape_of(input_of_rank(call, 0, 2));
  const Expr width = shape_of(input_of_rank(call, 2, 2))[1];
  const auto look_up = [&](int position, const Tensor& ids) {
    const Expr length = shape_of(input_of_rank(call, position, 2))[0];
    const Tensor rows = input_of_shape(call, position, {length, width});
    return decode(position, take(rows, without_wrapping(broadcast_to(ids, tokens), length), 0));
  };
  const Tensor total =
      look_up(2, call.input(0)) + look_up(3, places.value_or(positions(tokens, 1)));
  if (call.has_input(1) != call.has_input(4)) {
    throw FormatError("segment_ids and segment_embedding must be given together");
  }
  return call.has_input(1) ? total + look_up(4, call.input(1)) : total;
}

/// Gives the normalised embeddings, the length of each text, and the embeddings before the norm.
Tensors embed_and_normalize(Call& call, const std::optional<Tensor>& places,
                            const Decoder& decode) {
  const Tensor total = summed_embeddings(call, places, decode);
  const auto parameter = [&](int position) {
    return decode(position, input_of_shape(call, position, {shape_of(total)[2]}));
  };
  const Tensor normal = standardize(total, {2}, call.real("epsilon", 1e-12F)).value;
  const Shape& tokens = shape_of(call.input(0));
  const Tensor lengths = call.has_input(7)
                             ? sum(input_of_shape(call, 7, tokens) == 1, 1, false, DType::Int32)
                             : zeros({tokens[0]}, DType::Int32);
  return {normal * parameter(5) + parameter(6), lengths, total};
}

Results translate_embed_layer_norm(Call& call) {
  // The attribute only tells shape inference whether the second output is used.
  call.ignore("mask_index_type");
  const Tensors results = embed_and_normalize(
      call, call.optional_input(8),
      [](int /*position*/, const Tensor& elements) { return computed_floats(elements); });
  const DType dtype = call.input(2).dtype();
  return Tensors{cast(results[0], dtype), results[1], cast(results[2], dtype)};
}

/// The five tables and vectors are followed by their scales, and those by their zero points.
Results translate_quantized_embed_layer_norm(Call& call) {
  const auto decode = [&](int position, const Tensor& codes) {
    const Quantized whole = quantized_input(call, position, position + 6, position + 11);
    return Quantized{codes, per_tensor(whole.scale), per_tensor(whole.zero_point)}.values();
  };
  return part(embed_and_normalize(call, std::nullopt, decode), 0, 2);
}

Results translate_distances(Call& call) {
  call.check_one_element_type();
  const Tensor difference =
      expand_dims(computed_floats(input_of_rank(call, 0, 2)), 1) - input_of_rank(call, 1, 2);
  const Tensor squares = sum(difference * difference, 2);
  const bool is_squared = call.choice("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  return cast(is_squared ? squares : sqrt(squares), call.input(0).dtype());
}

Results translate_fused_matmul(Call& call) {
  call.check_one_element_type();
  const auto operand = [&](int position, const std::string& letter) {
    Tensor x = call.input(position);
    if (!is_float(x.dtype())) refuse_type("FusedMatMul", x.dtype());
    if (call.flag("transBatch" + letter)) x = moveaxis(x, 0, -2);
    return call.flag("trans" + letter) && rank_of(x) > 1 ? matrix_transpose(x) : x;
  };
  const Tensor product = matmul(operand(0, "A"), operand(1, "B"));
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? product : product * alpha;
}

Results translate_fused_gemm(Call& call) {
  const Tensor result = gemm(call, computed_floats);
  NamedActivation activation = NamedActivation::called(call.required<std::string>("activation"));
  activation.alpha = call.real("activation_alpha", activation.alpha.value_or(0));
  activation.beta =
      call.real("activation_gamma", call.real("activation_beta", activation.beta.value_or(0)));
  return cast(activation(result), call.input(0).dtype());
}

Results translate_fused_conv(Call& call) {
  Tensor result = convolve(call, call.input(0), call.input(1), call.optional_input(2));
  if (call.has_input(3)) result += broadcast_to(call.input(3), shape_of(result));
  const std::optional<std::string> name = call.find<std::string>("activation");
  const auto parameters =
      call.find<std::vector<double>>("activation_params").value_or(std::vector<double>());
  if (!name) return result;
  if (*name == "Clip" && parameters.size() == 2) return clip(result, parameters[0], parameters[1]);
  NamedActivation activation = NamedActivation::called(*name);
  if (!parameters.empty()) activation.alpha = parameters[0];
  if (parameters.size() > 1) activation.beta = parameters[1];
  return activation(result);
}

}  // namespace

OperatorTable microsoft_layer_operators() {
  return {
      {"com.microsoft::BiasGelu", biased_gelu("none")},
      {"com.microsoft::BiasSplitGelu", translate_bias_split_gelu},
      {"com.microsoft::CDist", translate_distances},
      {"com.microsoft::EmbedLayerNormalization", translate_embed_layer_norm},
      {"com.microsoft::FastGelu", biased_gelu("tanh")},
      {"com.microsoft::FusedConv", translate_fused_conv},
      {"com.microsoft::FusedGemm", translate_fused_gemm},
      {"com.microsoft::FusedMatMul", translate_fused_matmul},
      {"com.microsoft::Gelu", translate_microsoft_gelu},
      {"com.microsoft::Inverse",
       [](Call& call) { return widened(float_input(call), linalg::inv); }},
      {"com.microsoft::QEmbedLayerNormalization", translate_quantized_embed_layer_norm},
      {"com.microsoft::QuickGelu", translate_quick_gelu},
      {"com.microsoft::SkipLayerNormalization", skip_layer_norm(false)},
      {"com.microsoft::SkipSimplifiedLayerNormalization", skip_layer_norm(true)},
      {"com.microsoft::TransposeMatMul", translate_fused_matmul},
  };
}

}  // namespace plait::onnx
