#include "frontends/onnx/operators/translations.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/quantization/bit_fields.h"
#include "plait/activations.h"
#include "plait/layers.h"
#include "plait/sorting.h"

// MoE and QMoE: a mixture of experts, each of which is two layers. A third layer, or else the
// second half of the first, may multiply the activations.

namespace plait::onnx {
namespace {

using namespace ops;

struct ExpertLayer {
  Tensor operator()(const Tensor& rows, const Tensor& choices) const {
    return grouped_matmul(rows, weights, choices, bias);
  }

  GroupMatrices weights;
  std::optional<Tensor> bias;
};

/// Gives layer 0, 1 or 2 for inputs of this width, if the node has it.
using LayerReader = std::function<std::optional<ExpertLayer>(int number, const Expr& depth)>;

/// `linear` is what the third layer gives, if there is one.
Tensor activate_experts(Call& call, Tensor gate, std::optional<Tensor> linear) {
  const std::string kind =
      call.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"});
  const int64_t fusion = call.integer("swiglu_fusion", 0);
  const double alpha = call.real("activation_alpha", 1);
  const double beta = call.real("activation_beta", 0);
  const double limit = call.real("swiglu_limit", infinity);
  const bool limits_result = call.flag("swiglu_limit_after_activation");
  if (kind != "swiglu") {
    if (kind != "identity")
      gate = kind == "relu" ? relu(gate) : kind == "silu" ? silu(gate) : gelu(gate, "tanh");
    return linear ? gate * *linear : gate;
  }
  if (!linear) {
    const Expr half = floor_divide(shape_of(gate)[2], 2);
    linear = fusion == 2 ? narrow(gate, 2, half, half) : narrow(gate, 2, 1, half, 2);
    gate = narrow(gate, 2, 0, half, fusion == 2 ? 1 : 2);
  }
  if (!limits_result) gate = minimum(gate, limit);
  gate = gate * sigmoid(gate * alpha);
  return (limits_result ? minimum(gate, limit) : gate) * (clip(*linear, -limit, limit) + beta);
}

/// Gives the weight of each of the experts that a token has chosen by these logits.
using Weighting = std::function<Tensor(const Tensor& logits, const Tensor& choices)>;

Tensor mix_experts(Call& call, const LayerReader& read_layer, const Weighting& weigh) {
  const Tensor& x = float_input(call);
  if (rank_of(x) != 2 && rank_of(x) != 3)
    fail<ArgumentError>("expected rows of tokens, got {}", type_of(x));
  if (call.flag("use_sparse_mixer")) throw UnsupportedError("the sparse mixer is not supported");
  const Tensor tokens = widen(flatten(x, 0, -2));
  const Expr& width = shape_of(tokens)[1];
  const Expr experts = shape_of(input_of_rank(call, 2, 3))[0];
  const Tensor logits = computed_floats(input_of_shape(call, 1, {shape_of(tokens)[0], experts}));
  const Tensor choices = top_k(logits, call.integer("k", 1)).indices;
  const auto required_layer = [&](int number, const Expr& depth) {
    if (const std::optional<ExpertLayer> layer = read_layer(number, depth)) return *layer;
    fail<FormatError>("the weights of fc{} are missing", number + 1);
  };
  const std::optional<ExpertLayer> third = read_layer(2, width);
  const Tensor hidden =
      activate_experts(call, required_layer(0, width)(tokens, choices),
                       third ? std::optional((*third)(tokens, choices)) : std::nullopt);
  const Tensor outputs = required_layer(1, shape_of(hidden)[2])(flatten(hidden, 0, 1),
                                                                expand_dims(flatten(choices), 1));
  const Tensor weighted =
      reshape(outputs, joined(shape_of(choices), {width})) * expand_dims(weigh(logits, choices), 2);
  return cast(reshape(sum(weighted, 1), shape_of(x)), x.dtype());
}

Tensor chosen_shares(const Tensor& shares, const Tensor& choices, bool is_normalized) {
  const Tensor chosen = take_along_axis(shares, choices, 1);
  return is_normalized ? chosen / sum(chosen, 1, true) : chosen;
}

Results translate_moe(Call& call) {
  const auto read_layer = [&](int number, const Expr& /*depth*/) -> std::optional<ExpertLayer> {
    const int position = 2 + 2 * number;
    const std::optional<Tensor> bias = call.optional_input(position + 1);
    if (!call.has_input(position)) return std::nullopt;
    const Tensor weights = input_of_rank(call, position, 3);
    const auto matrix_of = [=](const Tensor& expert) {
      return matrix_transpose(take(weights, expert, 0));
    };
    return ExpertLayer{{shape_of(weights)[0], matrix_of}, bias};
  };
  const bool is_normalized = call.flag("normalize_routing_weights");
  return mix_experts(call, read_layer, [&](const Tensor& logits, const Tensor& choices) {
    return chosen_shares(softmax(logits), choices, is_normalized);
  });
}

/// The weights of one layer stay packed, and only a chosen expert's are decoded.
struct QuantizedExperts {
  /// Scales and zero points are for whole rows, or have a further axis of blocks.
  Tensor operator()(const Tensor& expert) const {
    const Shape shape{shape_of(bytes)[1], depth};
    const bool has_blocks = rank_of(scales) == 3;
    const Shape parameters = part(shape_of(scales), 1);
    const auto spread = [&](const Tensor& parameter) {
      if (!has_blocks) return broadcast_to(expand_dims(parameter, 1), shape);
      return per_block(parameter, shape, 1, specialize(ceil_divide(depth, parameters[1])));
    };
    const Tensor centers =
        zero_points ? unpack_fields(take(*zero_points, expert, 0), bits, parameters.back())
                    : full(parameters, 1 << (bits - 1), DType::UInt8);
    const Tensor codes = unpack_fields(take(bytes, expert, 0), bits, depth);
    return matrix_transpose(
        Quantized{codes, spread(take(scales, expert, 0)), spread(centers)}.values());
  }

  void check() const {
    const Expr& experts = shape_of(bytes)[0];
    const Expr& rows = shape_of(bytes)[1];
    check_shape(bytes, {experts, rows, ceil_divide(depth * bits, 8)}, "QMoE", "weights");
    Shape parameters{experts, rows};
    if (rank_of(scales) == 3) parameters.push_back(maximum(shape_of(scales)[2], 1));
    check_shape(scales, parameters, "QMoE", "scales");
    parameters.back() = ceil_divide(parameters.back() * bits, 8);
    if (zero_points) check_shape(*zero_points, parameters, "QMoE", "zero points");
    if (bytes.dtype() != DType::UInt8 || zero_points.value_or(bytes).dtype() != DType::UInt8) {
      throw ArgumentError("QMoE: the weights and their zero points must be uint8");
    }
  }

  Tensor bytes;
  Tensor scales;
  std::optional<Tensor> zero_points;
  int bits;
  Expr depth;
};

Results translate_quantized_moe(Call& call) {
  call.choice("quant_type", {"int"});
  if (call.integer("weights_prepacked", 0) > 0) {
    throw UnsupportedError("weights that are prepacked for another runtime are not supported");
  }
  // The scales show the blocks, and float32 is as accurate as any level asks.
  call.ignore("block_size");
  call.ignore("accuracy_level");
  const int64_t usual_bits = call.integer("expert_weight_bits", 4);
  const auto read_layer = [&](int number, const Expr& depth) -> std::optional<ExpertLayer> {
    const int position = 2 + 3 * number;
    const int64_t bits = call.integer(text("fc{}_expert_weight_bits", number + 1), usual_bits);
    if (bits < 2 || bits > 8) fail<FormatError>("a weight cannot have {} bits", bits);
    if (!call.has_input(position)) return std::nullopt;
    const QuantizedExperts weights{input_of_rank(call, position, 3), call.input(position + 1),
                                   call.optional_input(11 + number), static_cast<int>(bits), depth};
    weights.check();
    return ExpertLayer{{shape_of(weights.bytes)[0], weights}, call.optional_input(position + 2)};
  };
  const bool is_normalized = call.flag("normalize_routing_weights");
  return mix_experts(call, read_layer, [&](const Tensor& logits, const Tensor& choices) {
    if (!call.has_input(14)) return chosen_shares(softmax(logits), choices, is_normalized);
    return chosen_shares(computed_floats(input_of_shape(call, 14, shape_of(logits))), choices,
                         is_normalized);
  });
}

}  // namespace

OperatorTable microsoft_expert_operators() {
  return {{"com.microsoft::MoE", translate_moe}, {"com.microsoft::QMoE", translate_quantized_moe}};
}

}  // namespace plait::onnx
