#pragma once

#include <string_view>

#include "graph/primitives.h"

namespace plait::ops {

constexpr std::string_view attention_name = "attention";

/// What the weights of a row become when its softmax is NaN.
enum class UndefinedRow : uint8_t {
  /// They stay NaN, as when the softmax is written out.
  NaN,
  /// Zeros if every score is -inf.
  ZeroIfMasked,
  /// Zeros whatever the cause, as in where(isnan(weights), 0, weights).
  Zero,
};

/// The softmax of `scores` over the last axis.
Tensor attention_weights(const Tensor& scores, UndefinedRow undefined);

/// Turns the products of queries and keys into scores, with elementwise operators alone.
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
/// fully broadcast, its one attribute is the UndefinedRow, and its one part is the score function.
Tensor attention(const AttentionOperands& operands, const ScoreFunction& score,
                 UndefinedRow undefined);

/// Rotates pairs of features by angles whose cosines and sines broadcast to the pairs. A pair is
/// two neighbours if `interleaved`, and otherwise one feature from each half.
Tensor rotary_embedding(const Tensor& x, const Tensor& cosine, const Tensor& sine,
                        bool interleaved);

}  // namespace plait::ops
