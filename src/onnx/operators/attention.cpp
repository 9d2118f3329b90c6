#include "ops/attention.h"

#include <cmath>
#include <limits>

#include "base/text.h"
#include "onnx/element_types.h"
#include "onnx/operators.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/views.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// [batch, heads, length, size], from that or from [batch, length, heads * size].
Tensor split_heads(const Tensor& x, std::optional<int64_t> heads) {
  if (rank_of(x) == 4) return x;
  if (rank_of(x) != 3 || !heads || *heads < 1) {
    fail<ArgumentError>("{} must have rank 4, or rank 3 and a number of heads", type_of(x));
  }
  const Shape& shape = shape_of(x);
  return swapaxes(reshape(x, {shape[0], shape[1], *heads, floor_divide(shape[2], *heads)}), 1, 2);
}

Tensor join_heads(const Tensor& x) {
  const Shape& shape = shape_of(x);
  return reshape(swapaxes(x, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

/// A view in which each key or value head appears once for each query head of its group.
Tensor repeat_heads(const Tensor& x, const Expr& query_heads) {
  Shape shape = shape_of(x);
  const int64_t heads = specialize(shape[1]);
  if (heads == 0 || specialize(query_heads) % heads != 0) {
    fail<ArgumentError>("{} query heads do not divide among {} key heads", query_heads, heads);
  }
  shape[1] = query_heads;
  Indices indices = identity_indices(shape);
  indices[1] = floor_divide(indices[1], specialize(query_heads) / heads);
  return reindex(x, shape, indices);
}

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
  const std::optional<double> scale = call.find<double>("scale");
  const Scoring scoring{scale ? *scale : 1 / std::sqrt(specialize(shape_of(query)[3])),
                        call.real("softcap", 0)};
  const Tensor mixed = cast(attention(operands, scoring, UndefinedRow::ZeroIfMasked), dtype);
  const Tensor intermediate =
      intermediate_output(call.integer("qk_matmul_output_mode", 0), operands, scoring);
  return Tensors{rank_of(call.input(0)) == 3 ? join_heads(mixed) : mixed, key, value,
                 cast(intermediate, dtype)};
}

Results translate_rotary_embedding(Call& call) {
  const Tensor x = split_heads(call.input(0), call.find<int64_t>("num_heads"));
  const Expr& size = shape_of(x)[3];
  const int64_t asked = call.integer("rotary_embedding_dim", 0);
  const Expr rotated = asked == 0 ? size : asked;
  const auto table = [&](int position) {
    return expand_dims(
        call.has_input(3) ? take(call.input(position), call.input(3), 0) : call.input(position),
        {1});
  };
  const Tensors parts = split(x, {rotated, size - rotated}, 3);
  const Tensor result = concat(
      {rotary_embedding(parts[0], table(1), table(2), call.flag("interleaved")), parts[1]}, 3);
  return rank_of(call.input(0)) == 3 ? join_heads(result) : result;
}

}  // namespace

OperatorTable attention_operators() {
  return {{"Attention", translate_attention}, {"RotaryEmbedding", translate_rotary_embedding}};
}

}  // namespace plait::onnx
