#include "ops/attention/attention.h"

#include <limits>

#include "base/text.h"
#include "frontends/onnx/element_types.h"
#include "frontends/onnx/heads.h"
#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/operators.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/views.h"
#include "ops/linalg/linear_algebra.h"
#include "plait/layers.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// The sum of everything that hides keys from queries, or biases their scores.
class AttentionBias {
 public:
  AttentionBias(Call& call, const Tensor& query, const Expr& past, const Expr& keys)
      : zero_(scalar_like(query, 0)),
        hidden_(scalar_like(query, -std::numeric_limits<double>::infinity())) {
    if (call.has_input(3)) add_mask(call.input(3), keys, call.opset());
    const Expr& queries = shape_of(query)[2];
    const Tensor key = positions({keys}, 0);
    Tensor offset = size_value(past);
    if (call.has_input(6)) {
      const Tensor lengths = reshape(call.input(6), {shape_of(query)[0], 1, 1, 1});
      allow_only(less(key, lengths));
      offset = lengths - size_value(queries);
    }
    const Tensor place = positions({queries, 1}, 0) + offset;
    if (call.flag("is_causal")) allow_only(less_equal(key, place));
    if (const int64_t window = call.integer("left_window_size", -1); window >= 0) {
      allow_only(less_equal(place - key, size_value(window)));
    }
    if (const int64_t window = call.integer("right_window_size", -1); window >= 0) {
      allow_only(less_equal(key - place, size_value(window)));
    }
  }

  /// One tensor, or none.
  const Tensors& total() const { return total_; }

 private:
  void add(const Tensor& bias) { total_ = {total_.empty() ? bias : total_[0] + bias}; }
  void allow_only(const Tensor& is_visible) { add(where(is_visible, zero_, hidden_)); }

  void add_mask(const Tensor& mask, const Expr& keys, int64_t opset) {
    Tensor bias =
        mask.dtype() == DType::Bool ? where(mask, zero_, hidden_) : cast(mask, zero_.dtype());
    // From opset 24 on, a short mask hides the keys after it instead of broadcasting.
    if (opset >= 24 && rank_of(bias) > 0 && !assume_at_least(shape_of(bias).back(), keys)) {
      Shape after(rank_of(bias));
      after.back() = keys - shape_of(bias).back();
      bias = pad(bias, Shape(rank_of(bias)), after, hidden_);
    }
    add(bias);
  }

  Tensor zero_;
  Tensor hidden_;
  Tensors total_;
};

/// The steps from products to scores. The fourth output can ask for the result of any.
struct Scoring {
  Tensor scaled(const Tensor& products) const { return products * scale; }
  Tensor capped(const Tensor& products) const {
    return cap > 0 ? tanh(scaled(products) * (1 / cap)) * cap : scaled(products);
  }
  Tensor operator()(const Tensor& products, const Tensors& bias) const {
    return bias.empty() ? capped(products) : capped(products) + bias[0];
  }

  double scale;
  double cap;
};

Tensor intermediate_output(int64_t mode, const AttentionOperands& operands,
                           const Scoring& scoring) {
  const Tensor products = matmul(operands.query, operands.key);
  if (mode == 0) return scoring.scaled(products);
  if (mode == 1) return scoring.capped(products);
  if (mode == 2) return scoring(products, operands.extras);
  if (mode == 3) {
    return attention_weights(scoring(products, operands.extras), UndefinedRow::ZeroIfMasked);
  }
  fail<FormatError>("there is no qk_matmul_output_mode {}", mode);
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
  const AttentionOperands operands{
      query, swapaxes(repeat_heads(cast(key, wide), heads), 2, 3),
      repeat_heads(cast(value, wide), heads),
      AttentionBias(call, query, keys - shape_of(new_key)[2], keys).total()};
  const Scoring scoring{score_scale(query, call.find<double>("scale")), call.real("softcap", 0)};
  const Tensor mixed = cast(attention(operands, scoring, UndefinedRow::ZeroIfMasked), dtype);
  const Tensor intermediate =
      intermediate_output(call.integer("qk_matmul_output_mode", 0), operands, scoring);
  return Tensors{rank_of(call.input(0)) == 3 ? join_heads(mixed) : mixed, key, value,
                 cast(intermediate, dtype)};
}

/// Written out, because the subgraphs see whole tensors. Where they turn out to be elementwise,
/// `recognise` finds the attention again.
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
    const Tensors results = call.subgraph_function(name)({x});
    if (results.size() != 1) fail<FormatError>("{} must have one output", name);
    return in_type_of(results[0], x, name);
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

}  // namespace

OperatorTable attention_operators() {
  return {
      {"Attention", translate_attention},
      {"RotaryEmbedding", translate_rotary_embedding},
      {"TensorScatter", translate_tensor_scatter},
      {"ai.onnx.preview::FlexAttention", translate_flex_attention},
  };
}

}  // namespace plait::onnx
