#include "base/text.h"
#include "frontends/onnx/heads.h"
#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/operators.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/loops.h"
#include "ops/core/reductions.h"
#include "ops/core/views.h"
#include "ops/linalg/linear_algebra.h"
#include "plait/activations.h"

// The layers of language models that keep a state of fixed size instead of all keys and values.

namespace plait::onnx {
namespace {

using namespace ops;

/// The inputs of LinearAttention as float32 [batch, heads, length, size]. All but the queries have
/// a head for each head of the state.
struct LinearAttentionInputs {
  explicit LinearAttentionInputs(Call& call) {
    const Shape tokens = part(shape_of(input_of_rank(call, 0, 3)), 0, 2);
    const auto features = [&](int position) {
      return shape_of(input_of_rank(call, position, 3))[2];
    };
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
    query = repeat_heads(heads_of(0, features(0), query_heads), std::max(query_heads, heads));
    const Expr depth = shape_of(query)[3];
    key = repeat_heads(heads_of(1, depth * key_heads, key_heads), heads);
    value = heads_of(2, features(2), heads);

    const std::string rule =
        call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
    if (call.has_input(4) != rule.starts_with("gated") ||
        call.has_input(5) != rule.ends_with("delta")) {
      fail<FormatError>("the inputs decay and beta do not fit the update rule {}", quote(rule));
    }
    if (call.has_input(4)) {
      const Expr size = assume_equal(features(4), heads) ? heads : depth * heads;
      retention = exp(heads_of(4, size, heads));
    }
    if (call.has_input(5)) {
      const int64_t rates = assume_equal(features(5), heads) ? heads : 1;
      rate = heads_of(5, rates, rates);
    }
  }

  Tensor query;
  Tensor key;
  Tensor value;
  std::optional<Tensor> retention;
  std::optional<Tensor> rate;
};

/// The state [batch, heads, key size, value size] after one more token, and that token's output.
Tensors linear_attention_step(const LinearAttentionInputs& inputs, const Tensor& time,
                              Tensor state) {
  const auto row = [&](const Tensor& x) { return expand_dims(take(x, time, 2), -2); };
  const auto column = [&](const Tensor& x) { return expand_dims(take(x, time, 2), -1); };
  if (inputs.retention) state *= column(*inputs.retention);
  Tensor written = row(inputs.value);
  if (inputs.rate) written = row(*inputs.rate) * (written - matmul(row(inputs.key), state));
  state += column(inputs.key) * written;
  // The queries that share a head of the state are the rows of one product.
  const Shape& shape = shape_of(state);
  const Expr group = floor_divide(shape_of(inputs.query)[1], shape[1]);
  const Tensor queries = reshape(row(inputs.query), {shape[0], shape[1], group, shape[2]});
  return {state, flatten(matmul(queries, state), 1, 3)};
}

Results translate_linear_attention(Call& call) {
  call.ignore("chunk_size");
  const LinearAttentionInputs inputs(call);
  const Shape& keys = shape_of(inputs.key);
  const Shape shape{keys[0], keys[1], keys[3], shape_of(inputs.value)[3]};
  const DType dtype = call.input(0).dtype();
  const Tensor past = call.has_input(3) ? input_of_shape(call, 3, shape) : zeros(shape, dtype);
  const bool keeps_states = call.opset() >= 29 && call.has_output(2);
  const Tensors results =
      repeat_rounds(keys[2], {cast(computed_floats(past), DType::Float32)},
                    [&](const Tensor& time, const Tensors& state) {
                      const Tensors next = linear_attention_step(inputs, time, state[0]);
                      return keeps_states ? joined(next, {cast(next[0], past.dtype())}) : next;
                    });
  const double stated = call.real("scale", 0);
  const double factor = stated != 0 ? stated : score_scale(inputs.query, {});
  Tensors outputs{cast(swapaxes(results[1], 0, 1) * factor, dtype), cast(results[0], past.dtype())};
  if (keeps_states) outputs.push_back(swapaxes(results[2], 0, 1));
  return outputs;
}

/// Up to here the taps of a causal convolution are separate terms, which vectorise along the
/// sequence in one pass.
constexpr int64_t unrolled_causal_taps = 16;

/// `samples` has the history before the `length` new ones.
Tensor causal_convolution(const Tensor& samples, const Tensor& weights, const Expr& length,
                          int64_t dilation) {
  const int64_t taps = specialize(shape_of(weights)[2]);
  const Shape shape{shape_of(samples)[0], shape_of(samples)[1], taps, length};
  const Indices at = identity_indices(shape);
  const Tensor terms = reindex(samples, shape, {at[0], at[1], at[2] * dilation + at[3]});
  const Tensor factors = reindex(weights, shape, {at[1], 0, at[2]});
  if (taps > unrolled_causal_taps) return squeeze(sum_over(terms * factors, {2}), 2);
  const auto term = [&](int64_t tap) {
    return narrow(terms, 2, tap, 1) * narrow(factors, 2, tap, 1);
  };
  Tensor total = term(0);
  for (int64_t tap = 1; tap < taps; ++tap) total += term(tap);
  return squeeze(total, 2);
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
