#pragma once

#include <string_view>

#include "graph/primitives.h"
#include "plait/attention.h"

namespace plait::ops {

constexpr std::string_view attention_name = "attention";
constexpr std::string_view attention_backward_name = "attention_backward";
inline bool is_attention(const Composite& composite) {
  return composite.name == attention_name || composite.name == attention_backward_name;
}

/// What the weights of a row become when its softmax is NaN.
enum class UndefinedRow : uint8_t {
  /// The weights stay NaN, as when the softmax is written out.
  NaN,
  /// Zeros if every score is -inf.
  ZeroIfMasked,
  /// Zeros whatever the cause, as in where(isnan(weights), 0, weights).
  Zero,
};

/// The attributes of the forward composite.
struct AttentionAttributes {
  UndefinedRow undefined;
  /// Whether the first key is a sink: its value is zeros, and its score is the last extra, which
  /// no other score depends on.
  bool has_sink = false;
};
std::string to_string(const AttentionAttributes& attention);

/// The softmax of `scores` over the last axis.
Tensor attention_weights(const Tensor& scores, UndefinedRow undefined);

/// Turns the products of queries and keys into scores, with elementwise operators alone. It may use
/// the positions of the elements.
using ScoreFunction = std::function<Tensor(const Tensor& products, const Tensors& extras)>;

struct AttentionOperands {
  /// [batch..., queries, depth]
  Tensor query;
  /// [batch..., depth, keys]
  Tensor key;
  /// [batch..., keys, width]
  Tensor value;
  /// Masks, biases and scales, which broadcast to [batch..., queries, keys].
  Tensors extras;
};

/// softmax(score(query x key, extras)) x value. The composite's operands are in that order and
/// fully broadcast, and its one part is the score function.
Tensor attention(const AttentionOperands& operands, const ScoreFunction& score,
                 UndefinedRow undefined, bool has_sink = false);

/// The form of an attention composite that has two more results, a shift and a factor of shape
/// [batch..., queries, 1], such that each weight is exp(score - shift) * factor. One log-sum-exp
/// would not do: beside a huge finite mask, the logarithm rounds away.
Tensors attention_with_statistics(const Composite& attention, const Tensors& operands);

/// What the backward of attention knows about each query, as [batch..., queries, ...].
struct AttentionRows {
  Tensor cotangent;
  Tensor shift;
  Tensor factor;
  /// The mean of the cotangents of the row's weights, weighted by those.
  Tensor baseline;
};

/// Where the extras start among the operands of the two composites.
constexpr int first_extra = 3;
constexpr int first_backward_extra = 7;

/// The cotangents of query, transposed key and value. The composite's operands are those three, the
/// rows and the extras. Its parts are `score`, and `pulled_score`, which takes the cotangent of the
/// scores after the same arguments, and gives that of the products.
Tensors attention_backward(const Tensors& operands, const AttentionRows& rows,
                           const Function& score, const Function& pulled_score);

/// The attributes of the composite "rotary_embedding".
struct RotaryAttributes {
  bool is_interleaved;
};
inline std::string to_string(const RotaryAttributes& rotary) {
  return rotary.is_interleaved ? "interleaved" : "halves";
}

// The layers of language models that keep a state of fixed size instead of all keys and values.

/// The two results of `linear_attention`, and with `keeps_states` a third: the state after each
/// token, as [batch, length, heads, depth, width].
Tensors linear_attention_states(const Tensor& query, const Tensor& key, const Tensor& value,
                                const LinearAttentionOptions& options, bool keeps_states);

/// The short depthwise convolution in front of such a layer. `samples` is [batch, channels, time]
/// and has the history before the `length` new ones. `weights` is [channels, 1, taps].
Tensor causal_convolution(const Tensor& samples, const Tensor& weights, const Expr& length,
                          int64_t dilation);

}  // namespace plait::ops
