#pragma once

#include <optional>

#include "graph/node.h"

// What the attention operators share. They all work on [batch, heads, length, size].

namespace plait::onnx {

/// From that form or from [batch, length, heads * size].
Tensor split_heads(const Tensor& x, std::optional<int64_t> heads);
/// Back to [batch, length, heads * size].
Tensor join_heads(const Tensor& x);

/// A view in which each key or value head appears once for each query head of its group.
Tensor repeat_heads(const Tensor& x, const Expr& query_heads);

/// `given`, or else one over the root of the size of a head.
double score_scale(const Tensor& query, std::optional<double> given);

/// Applies a rotary embedding to the first `rotated` features of each head. The tables broadcast to
/// [batch, length, rotated / 2].
Tensor rotate_heads(const Tensor& x, const Tensor& cosine, const Tensor& sine, const Expr& rotated,
                    bool interleaved);

}  // namespace plait::onnx
