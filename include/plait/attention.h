#pragma once

#include <optional>

#include "plait/tensor.h"

namespace plait {

/// softmax(scale * query x key^T + mask) x value, as PyTorch's function of the same name.
///
/// The operands are [..., queries, depth], [..., keys, depth] and [..., keys, width]. Their batch
/// axes broadcast, and along axis -3 a group of query heads may share one key and value head. A
/// bool mask is true where a query sees a key, and any other is added to the scores. `is_causal`
/// hides the keys after each query's own position. The default scale is 1 / sqrt(depth). A query
/// that sees no key gets zeros.
///
/// Neither this nor its gradient stores the scores, unless there is dropout or the mask itself is
/// differentiated. Dropout zeroes each weight with that probability, by `random_key` if there is
/// one.
PLAIT_API Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key,
                                              const Tensor& value,
                                              const std::optional<Tensor>& mask = {},
                                              bool is_causal = false,
                                              std::optional<double> scale = {}, double dropout = 0,
                                              const std::optional<Tensor>& random_key = {});

/// Rotates pairs of features along the last axis, by angles whose cosines and sines broadcast to
/// [..., features / 2]. A pair is two neighbours if `interleaved`, and otherwise one feature from
/// each half.
PLAIT_API Tensor rotary_embedding(const Tensor& x, const Tensor& cosine, const Tensor& sine,
                                  bool interleaved = false);

/// For front ends that differentiate by themselves. These may change in any release.
namespace detail {

/// `operands` are the query, the key, the value and perhaps a mask. Both results are in float32 at
/// least, and may have their heads in groups, along an axis of their own.
PLAIT_API Tensors attention_with_log_sum_exp(const Tensors& operands, bool is_causal,
                                             std::optional<double> scale);

/// The cotangents of the query, the key and the value.
PLAIT_API Tensors attention_gradients(const Tensors& operands, bool is_causal,
                                      std::optional<double> scale, const Tensor& result,
                                      const Tensor& log_sum_exp, const Tensor& cotangent);

}  // namespace detail
}  // namespace plait
