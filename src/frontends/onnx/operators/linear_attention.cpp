#include "ops/attention/linear_attention.h"

#include "base/text.h"
#include "frontends/onnx/heads.h"
#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/operators.h"
#include "ops/core/core.h"
#include "plait/activations.h"

namespace plait::onnx {
namespace {

using namespace ops;

Results translate_linear_attention(Call& call) {
  call.ignore("chunk_size");
  const Shape tokens = part(shape_of(input_of_rank(call, 0, 3)), 0, 2);
  const auto features = [&](int position) { return shape_of(input_of_rank(call, position, 3))[2]; };
  const auto heads_of = [&](int position, const Expr& size, int64_t heads) {
    const Tensor x = computed_floats(input_of_shape(call, position, joined(tokens, {size})));
    return split_heads(cast(x, DType::Float32), heads);
  };
  const int64_t query_heads = counting_attribute(call, "q_num_heads");
  const int64_t key_heads = counting_attribute(call, "kv_num_heads");
  const int64_t stated = call.opset() >= 29 ? call.integer("v_num_heads", 0) : 0;
  if (stated == 0 ? query_heads % key_heads != 0
                  : stated < 0 || query_heads != key_heads || stated % key_heads != 0) {
    fail<FormatError>("{} query, {} key and {} value heads do not fit together", query_heads,
                      key_heads, stated == 0 ? key_heads : stated);
  }
  const int64_t heads = stated == 0 ? key_heads : stated;
  const Tensor query = heads_of(0, features(0), query_heads);
  const Expr depth = shape_of(query)[3];
  const Tensor value = heads_of(2, features(2), heads);
  const Shape state{tokens[0], heads, depth, shape_of(value)[3]};
  const DType dtype = call.input(0).dtype();
  LinearAttentionOptions options{.state = call.has_input(3) ? input_of_shape(call, 3, state)
                                                            : zeros(state, dtype)};
  if (const double scale = call.real("scale", 0); scale != 0) options.scale = scale;

  const std::string rule = call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  if (call.has_input(4) != rule.starts_with("gated") ||
      call.has_input(5) != rule.ends_with("delta")) {
    fail<FormatError>("the inputs decay and beta do not fit the update rule {}", quote(rule));
  }
  if (call.has_input(4)) {
    options.decay = heads_of(4, assume_equal(features(4), heads) ? heads : depth * heads, heads);
  }
  if (call.has_input(5)) {
    const int64_t rates = assume_equal(features(5), heads) ? heads : 1;
    options.beta = heads_of(5, rates, rates);
  }
  Tensors results = linear_attention_states(query, heads_of(1, depth * key_heads, key_heads), value,
                                            options, call.opset() >= 29 && call.has_output(2));
  results[0] = cast(join_heads(results[0]), dtype);
  return results;
}

Results translate_causal_conv_with_state(Call& call) {
  call.check_one_element_type();
  const Tensor x = input_of_rank(call, 0, 3);
  const Shape& shape = shape_of(x);
  const int64_t taps = specialize(shape_of(input_of_rank(call, 1, 3))[2]);
  const int64_t dilation = call.opset() >= 29 ? call.integer("dilation", 1) : 1;
  if (taps < 1 || dilation < 1) {
    fail<ArgumentError>("cannot convolve with {} taps that are {} apart", taps, dilation);
  }
  const Shape history{shape[0], shape[1], Expr(taps - 1) * dilation};
  const Tensor samples = concat(
      {call.has_input(3) ? input_of_shape(call, 3, history) : zeros(history, x.dtype()), x}, 2);
  const Tensor weights = computed_floats(input_of_shape(call, 1, {shape[1], 1, taps}));
  Tensor result = causal_convolution(computed_floats(samples), weights, shape[2], dilation);
  if (call.has_input(2)) result += expand_dims(input_of_shape(call, 2, {shape[1]}), 1);
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") result = silu(result);
  return Tensors{cast(result, x.dtype()), narrow(samples, 2, shape[2], history[2])};
}

}  // namespace

OperatorTable linear_attention_operators() {
  return {
      {"CausalConvWithState", translate_causal_conv_with_state},
      {"LinearAttention", translate_linear_attention},
  };
}

}  // namespace plait::onnx
