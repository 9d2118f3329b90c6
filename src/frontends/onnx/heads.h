#pragma once

#include <optional>

#include "graph/node.h"

// What the attention operators share. They all work on [batch, heads, length, size].

namespace plait::onnx {

/// Takes that form as it is, or makes it from [batch, length, heads * size].
Tensor split_heads(const Tensor& x, std::optional<int64_t> heads);
/// Turns that form back into [batch, length, heads * size].
Tensor join_heads(const Tensor& x);

/// Applies a rotary embedding to the first `rotated` features of each head. The tables broadcast to
/// [batch, length, rotated / 2].
Tensor rotate_heads(const Tensor& x, const Tensor& cosine, const Tensor& sine, const Expr& rotated,
                    bool interleaved);

}  // namespace plait::onnx
