#pragma once

#include "frontends/onnx/operators.h"

// What Attention, QAttention and MultiHeadAttention do once they have queries, keys and values.

namespace plait::onnx {

/// The keys or the values of earlier calls and of this one, along the last axis but one.
struct ExtendedCache {
  /// With `filled`, `past` is a buffer of fixed size that holds only so many.
  ExtendedCache(const std::optional<Tensor>& past, const Tensor& fresh,
                const std::optional<Expr>& filled);

  Tensor attended;
  /// The cache that the next call gets.
  Tensor present;
};

/// The tensors are [batch, heads, length, size].
struct MultiHeadOperands {
  Tensor query;
  Tensor key;
  Tensor value;
  /// How many of the keys come from earlier calls.
  Expr past;
  /// The mask may be lengths, a row for each sequence, or a whole table.
  std::optional<Tensor> mask;
  std::optional<Tensor> bias;
};

struct MultiHeadResults {
  /// [batch, length, heads * size]
  Tensor mixed;
  Tensor scores;
};

/// Takes the attributes `scale`, `unidirectional` and `mask_filter_value` from the call.
MultiHeadResults attend_with_heads(Call& call, const MultiHeadOperands& given);

Results translate_group_query_attention(Call& call);

}  // namespace plait::onnx
