#pragma once

#include "graph/primitives.h"
#include "plait/attention.h"

// The layers of language models that keep a state of fixed size instead of all keys and values.

namespace plait::ops {

/// The two results of `linear_attention`, and with `keeps_states` a third: the state after each
/// token, as [batch, length, heads, depth, width].
Tensors linear_attention_states(const Tensor& query, const Tensor& key, const Tensor& value,
                                const LinearAttentionOptions& options, bool keeps_states);

/// The short depthwise convolution in front of such a layer. `samples` is [batch, channels, time]
/// and has the history before the `length` new ones. `weights` is [channels, 1, taps].
Tensor causal_convolution(const Tensor& samples, const Tensor& weights, const Expr& length,
                          int64_t dilation);

}  // namespace plait::ops
