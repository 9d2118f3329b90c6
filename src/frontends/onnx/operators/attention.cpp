#include "plait/attention.h"

#include "frontends/onnx/operators/translations.h"
#include "ops/attention/attention.h"
#include "ops/attention/dot_product.h"
#include "ops/linalg/linear_algebra.h"
#include "plait/activations.h"
#include "plait/layers.h"

namespace plait::onnx {

using namespace ops;

namespace {

/// ONNX adds even a bool mask to the scores, as 0 and -inf.
Tensor mask_input(const Call& call, const Tensor& query, const Expr& keys) {
  const Tensor& given = call.input(3);
  const Tensor hidden = scalar_like(query, -infinity);
  Tensor mask = given.dtype() == DType::Bool ? where(given, scalar_like(query, 0), hidden)
                                             : cast(given, query.dtype());
  // From opset 24 on, a short mask hides the keys after it instead of broadcasting.
  if (call.opset() < 24 || rank_of(mask) == 0 || assume_at_least(shape_of(mask).back(), keys)) {
    return mask;
  }
  return pad_axis(mask, rank_of(mask) - 1, 0, keys - shape_of(mask).back(), hidden);
}

AttentionOptions attention_options(Call& call, const Tensor& query, const Expr& past,
                                   const Expr& keys) {
  const Shape& shape = shape_of(query);
  AttentionOptions options{.is_causal = call.flag("is_causal"),
                           .scale = call.find<double>("scale"),
                           .query_positions = iota({shape[2]}, Expr::index(0, shape[2]) + past)};
  if (call.has_input(3)) options.mask = mask_input(call, query, keys);
  if (const double cap = call.real("softcap", 0); cap > 0) options.soft_cap = cap;
  if (const int64_t size = call.integer("left_window_size", -1); size >= 0)
    options.left_window = size;
  if (const int64_t size = call.integer("right_window_size", -1); size >= 0)
    options.right_window = size;
  if (call.has_input(6)) {
    const Tensor lengths = reshape(call.input(6), {shape[0], 1});
    options.key_lengths = lengths;
    options.query_positions =
        expand_dims(lengths - size_value(shape[2]), -1) + positions({shape[2]}, 0);
  }
  return options;
}

/// Half types are computed in float32, which keeps unscaled products from overflowing.
DType attention_type(Call& call) {
  const std::optional<int64_t> precision = call.find<int64_t>("softmax_precision");
  if (precision && element_type(*precision) == DType::Float64) return DType::Float64;
  return arithmetic_type(call.input(0).dtype());
}

Results translate_attention(Call& call) {
  const DType dtype = call.input(0).dtype();
  const DType wide = attention_type(call);
  const Tensor query = cast(split_heads(call.input(0), call.find<int64_t>("q_num_heads")), wide);
  const std::optional<int64_t> key_heads = call.find<int64_t>("kv_num_heads");
  const Tensor new_key = split_heads(call.input(1), key_heads);
  const Tensor new_value = split_heads(call.input(2), key_heads);
  const Tensor key = call.has_input(4) ? concat({call.input(4), new_key}, 2) : new_key;
  const Tensor value = call.has_input(5) ? concat({call.input(5), new_value}, 2) : new_value;

  const Expr& keys = shape_of(key)[2];
  const Expr& heads = shape_of(query)[1];
  const AttentionOptions options =
      attention_options(call, query, keys - shape_of(new_key)[2], keys);
  const auto attend = [&](const AttentionOptions& chosen) {
    return DotProductAttention(query, repeat_heads(cast(key, wide), heads),
                               repeat_heads(cast(value, wide), heads), chosen,
                               {.hidden_mask = -infinity});
  };
  const DotProductAttention whole = attend(options);
  const auto intermediate = [&](int64_t mode) {
    if (mode == 0) return attend({.scale = options.scale}).scores();
    if (mode == 1) return attend({.scale = options.scale, .soft_cap = options.soft_cap}).scores();
    if (mode != 2 && mode != 3) fail<FormatError>("there is no qk_matmul_output_mode {}", mode);
    return mode == 2 ? whole.scores() : whole.weights();
  };
  const Tensor result = cast(whole.result(), dtype);
  return Tensors{rank_of(call.input(0)) == 3 ? join_heads(result) : result, key, value,
                 cast(intermediate(call.integer("qk_matmul_output_mode", 0)), dtype)};
}

/// FlexAttention is written out, because the subgraphs see whole tensors. Where they turn out to be
/// elementwise, `recognise` finds the attention again.
Results translate_flex_attention(Call& call) {
  call.check_one_element_type();
  const auto heads = [&](int position) {
    return computed_floats(input_of_rank(call, position, 4));
  };
  const Tensor query = heads(0);
  const auto shared = [&](int position) {
    return repeat_heads(heads(position), shape_of(query)[1]);
  };
  const std::optional<int64_t> precision = call.find<int64_t>("softmax_precision");
  const DType dtype = precision ? element_type(*precision) : query.dtype();
  if (!is_float(dtype)) fail<FormatError>("a softmax cannot be computed in {}", dtype);
  const auto modified = [&](const Tensor& x, std::string_view name) {
    if (!call.has_attribute(name)) return x;
    const Values results = call.subgraph(name)({x});
    if (results.size() != 1) fail<FormatError>("{} must have one output", name);
    return in_type_of(results[0].tensor(), x, name);
  };
  const Tensor scores =
      matmul(query, swapaxes(shared(1), 2, 3)) * score_scale(query, call.find<double>("scale"));
  const Tensor weights = softmax(modified(cast(scores, dtype), "score_mod"), -1);
  const Tensor mixed = matmul(modified(weights, "prob_mod"), cast(shared(2), dtype));
  return cast(mixed, call.input(0).dtype());
}

Results translate_rotary_embedding(Call& call) {
  const Tensor x = split_heads(call.input(0), call.find<int64_t>("num_heads"));
  const int64_t asked = call.integer("rotary_embedding_dim", 0);
  const auto table = [&](int position) {
    return call.has_input(3) ? take(call.input(position), call.input(3), 0) : call.input(position);
  };
  const Tensor result = rotate_heads(x, table(1), table(2), asked == 0 ? shape_of(x)[3] : asked,
                                     call.flag("interleaved"));
  return rank_of(call.input(0)) == 3 ? join_heads(result) : result;
}

Results translate_tensor_scatter(Call& call) {
  const Tensor& cache = call.input(0);
  const int rank = rank_of(cache);
  const int axis = normalize_axis(call.integer("axis", -2), rank, "TensorScatter");
  if (axis == 0) throw FormatError("the sequence axis cannot be the batch axis");
  const Expr& capacity = shape_of(cache)[axis];
  Shape shape = shape_of(cache);
  shape[axis] = shape_of(input_of_rank(call, 1, rank))[axis];
  const Tensor update = input_of_shape(call, 1, shape);
  if (update.dtype() != cache.dtype() || !assume_at_least(capacity, shape[axis])) {
    fail<ArgumentError>("{} does not fit into {}", type_of(update), type_of(cache));
  }
  const bool is_circular = call.choice("mode", {"linear", "circular"}) == "circular";
  if (!call.has_input(2)) {
    return concat({update, narrow(cache, axis, shape[axis], capacity - shape[axis])}, axis);
  }
  Indices at = identity_indices(shape);
  const Tensor starts = as_int64(input_of_shape(call, 2, {shape[0]}), "TensorScatter");
  const Tensor places = reindex(starts, shape, {at[0]}) + positions(shape, axis);
  at[axis] = 0;
  const Tensor rows =
      is_circular ? places % size_value(capacity) : without_wrapping(places, capacity);
  return Selection{shape, at, {axis}, {rows}}.write(cache, update);
}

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

Tensor split_heads(const Tensor& x, std::optional<int64_t> heads) {
  if (rank_of(x) == 4) return x;
  if (rank_of(x) != 3 || !heads || *heads < 1) {
    fail<ArgumentError>("{} must have rank 4, or rank 3 and a number of heads", type_of(x));
  }
  const Shape& shape = shape_of(x);
  if (!assume_equal(modulo(shape[2], *heads), 0)) {
    fail<ArgumentError>("{} does not divide into {} heads", type_of(x), *heads);
  }
  return swapaxes(reshape(x, {shape[0], shape[1], *heads, floor_divide(shape[2], *heads)}), 1, 2);
}

Tensor join_heads(const Tensor& x) {
  const Shape& shape = shape_of(x);
  return reshape(swapaxes(x, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

Tensor rotate_heads(const Tensor& x, const Tensor& cosine, const Tensor& sine, const Expr& rotated,
                    bool interleaved) {
  return rotary_embedding(x, expand_dims(cosine, -3), expand_dims(sine, -3), interleaved, rotated);
}

OperatorTable attention_operators() {
  return {
      {"Attention", translate_attention},
      {"CausalConvWithState", translate_causal_conv_with_state},
      {"LinearAttention", translate_linear_attention},
      {"RotaryEmbedding", translate_rotary_embedding},
      {"TensorScatter", translate_tensor_scatter},
      {"ai.onnx.preview::FlexAttention", translate_flex_attention},
  };
}

}  // namespace plait::onnx
