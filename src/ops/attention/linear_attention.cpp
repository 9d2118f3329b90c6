#include "ops/attention/attention.h"
#include "ops/attention/dot_product.h"
#include "plait/linear_algebra.h"

namespace plait {

using namespace ops;

namespace {

constexpr std::string_view linear_attention_name = "linear_attention";

/// The operands, checked, as [batch, heads, length, size] in the type that they are computed in.
/// All but the queries have a head for each head of the state, or one for all.
struct LinearAttentionInputs {
  LinearAttentionInputs(const Tensor& queries, const Tensor& keys, const Tensor& values,
                        const LinearAttentionOptions& options) {
    for (const Tensor& x : {queries, keys, values}) {
      if (rank_of(x) == 4 && is_float(x.dtype()) && x.dtype() == queries.dtype()) continue;
      fail<ArgumentError>("{}: expected floats of one type and rank 4: query {}, key {}, value {}",
                          linear_attention_name, type_of(queries), type_of(keys), type_of(values));
    }
    const Shape& shape = shape_of(queries);
    const Expr& heads = shape_of(values)[1];
    check_shape(keys, {shape[0], shape_of(keys)[1], shape[2], shape[3]}, linear_attention_name,
                "key");
    check_shape(values, {shape[0], heads, shape[2], shape_of(values)[3]}, linear_attention_name,
                "value");
    const int64_t most = std::max(specialize(shape[1]), specialize(heads));
    const auto divides = [](const Expr& few, int64_t many) {
      return specialize(few) > 0 && many % specialize(few) == 0;
    };
    if (!divides(shape[1], most) || !divides(heads, most) ||
        !divides(shape_of(keys)[1], specialize(heads))) {
      fail<ArgumentError>("{}: {} query, {} key and {} value heads do not fit together",
                          linear_attention_name, shape[1], shape_of(keys)[1], heads);
    }
    query = repeat_heads(widen(queries), most);
    key = repeat_heads(widen(keys), heads);
    value = widen(values);
    if (options.decay) retention = exp(gate(*options.decay, shape[3], "decay"));
    if (options.beta) rate = gate(*options.beta, 1, "beta");
  }

  /// Gives a gate all four axes, and an element for each token. It may have `size` for each.
  Tensor gate(const Tensor& given, const Expr& size, std::string_view what) const {
    const Tensor x = rank_of(given) < 4 ? expand_dims(given, -1) : given;
    const Shape tokens = part(shape_of(key), 0, 3);
    if (!is_float(x.dtype()) || !broadcast_indices(shape_of(x), joined(tokens, {size}))) {
      fail<ArgumentError>("{}: expected the {} to be floats that broadcast to [{}], got {}",
                          linear_attention_name, what, join(tokens), type_of(given));
    }
    Shape shape = joined(Shape(4 - rank_of(x), 1), shape_of(x));
    shape[2] = tokens[2];
    return broadcast_to(cast(x, key.dtype()), shape);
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
  return {state, flatten(matmul(queries, state), 1, 2)};
}

/// Up to here the taps of a causal convolution are separate terms, which vectorise along the
/// sequence in one pass.
constexpr int64_t unrolled_causal_taps = 16;

}  // namespace

Tensors ops::linear_attention_states(const Tensor& query, const Tensor& key, const Tensor& value,
                                     const LinearAttentionOptions& options, bool keeps_states) {
  const LinearAttentionInputs inputs(query, key, value, options);
  const Shape& keys = shape_of(inputs.key);
  const Shape shape{keys[0], keys[1], keys[3], shape_of(value)[3]};
  const DType wide = inputs.key.dtype();
  const Tensor past = options.state.value_or(zeros(shape, wide));
  check_floats(past, linear_attention_name);
  check_shape(past, shape, linear_attention_name, "state");
  const Tensors results =
      repeat_rounds(keys[2], {broadcast_to(cast(past, wide), shape)},
                    [&](const Tensor& time, const Tensors& state) {
                      const Tensors next = linear_attention_step(inputs, time, state[0]);
                      return keeps_states ? joined(next, {cast(next[0], past.dtype())}) : next;
                    });
  const Tensor scaled = moveaxis(results[1], 0, 2) * score_scale(inputs.query, options.scale);
  Tensors outputs{cast(scaled, query.dtype()), cast(results[0], past.dtype())};
  if (keeps_states) outputs.push_back(swapaxes(results[2], 0, 1));
  return outputs;
}

std::pair<Tensor, Tensor> linear_attention(const Tensor& query, const Tensor& key,
                                           const Tensor& value,
                                           const LinearAttentionOptions& options) {
  const Tensors both = linear_attention_states(query, key, value, options, /*keeps_states=*/false);
  return {both[0], both[1]};
}

Tensor ops::causal_convolution(const Tensor& samples, const Tensor& weights, const Expr& length,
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

}  // namespace plait
