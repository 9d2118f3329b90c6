#pragma once

#include <optional>
#include <utility>

#include "plait/tensor.h"

namespace plait {

/// Below, `batch` stands for the operands' common batch axes, of which the heads are the last. A
/// query sees a key only if every option lets it.
struct AttentionOptions {
  /// Broadcasts to [batch..., queries, keys]. A bool mask is true where a query sees a key, and any
  /// other is added to the scores.
  std::optional<Tensor> mask = {};
  /// Further floats of that shape to add to the scores.
  std::optional<Tensor> bias = {};
  /// Hides the keys after each query's own position.
  bool is_causal = false;
  /// The default is 1 / sqrt(depth).
  std::optional<double> scale = {};
  /// Turns each scaled product s into soft_cap * tanh(s / soft_cap), before anything is added.
  std::optional<double> soft_cap = {};
  /// A sliding window: how many keys before its own position a query sees, and how many after.
  std::optional<int64_t> left_window = {};
  std::optional<int64_t> right_window = {};
  /// Broadcasts to [batch...]. A sink is one more score in each row's softmax, which has no value.
  std::optional<Tensor> sinks = {};
  /// Integers that broadcast to [batch..., queries], and give each query's position among the keys
  /// for `is_causal` and the window. The default is 0, 1, 2 and so on.
  std::optional<Tensor> query_positions = {};
  /// Integers that broadcast to [batch...]. Only so many of the first keys are seen.
  std::optional<Tensor> key_lengths = {};
  /// Zeroes each weight with this probability, by `random_key` if there is one.
  double dropout = 0;
  std::optional<Tensor> random_key = {};
};

/// softmax(scale * query x key^T + mask) x value.
///
/// The operands are [..., queries, depth], [..., keys, depth] and [..., keys, width]. Their batch
/// axes broadcast, and along axis -3 a group of query heads may share one key and value head. A
/// query that sees no key gets zeros.
///
/// Neither this nor its gradient stores the scores, unless there is dropout or the mask or the bias
/// is differentiated.
PLAIT_API Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key,
                                              const Tensor& value, const AttentionOptions& options);

/// This overload has only the options of PyTorch's function of this name.
inline Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key,
                                           const Tensor& value,
                                           const std::optional<Tensor>& mask = {},
                                           bool is_causal = false, std::optional<double> scale = {},
                                           double dropout = 0,
                                           const std::optional<Tensor>& random_key = {}) {
  return scaled_dot_product_attention(query, key, value,
                                      {.mask = mask,
                                       .is_causal = is_causal,
                                       .scale = scale,
                                       .dropout = dropout,
                                       .random_key = random_key});
}

/// The number of positions in a page of a KV cache.
constexpr int64_t kv_page_size = 64;

/// The keys and values of any number of texts, in a pool of pages of one float type.
struct KvPages {
  /// [pages, key heads, depth, kv_page_size]
  Tensor keys;
  /// [pages, key heads, kv_page_size, width]
  Tensor values;
};

struct PagedAttentionOptions {
  /// These three are as in AttentionOptions.
  std::optional<double> scale = {};
  std::optional<double> soft_cap = {};
  std::optional<int64_t> left_window = {};
};

/// Causal attention of new tokens over their texts so far. Returns the results [texts, length,
/// heads, width], and the pages with the new keys and values written to them.
///
/// The float32 operands are [texts, length, heads, depth], with fewer heads for `key` and `value`
/// if they are shared. Row t of `page_table` [texts, pages] lists the pages of text t in order, and
/// that text has `starts[t]` earlier tokens. Whatever the pages hold after those has no effect. On
/// the CPU, a text's results have the same bits whatever the other texts are.
PLAIT_API std::pair<Tensor, KvPages> paged_attention(const Tensor& query, const Tensor& key,
                                                     const Tensor& value, const KvPages& pages,
                                                     const Tensor& page_table, const Tensor& starts,
                                                     const PagedAttentionOptions& options = {});

/// Rotates pairs among the first `features` along the last axis, or among all, by angles whose
/// cosines and sines broadcast to [..., features / 2]. A pair is two neighbours if `interleaved`,
/// and otherwise one feature from each half.
PLAIT_API Tensor rotary_embedding(const Tensor& x, const Tensor& cosine, const Tensor& sine,
                                  bool interleaved = false,
                                  const std::optional<Size>& features = {});

/// The usual angles of a rotary embedding, as [positions..., features / 2]: pair number n turns by
/// position / base^(2n / features). They are float32, or float64 if the positions are.
PLAIT_API Tensor rotary_angles(const Tensor& positions, const Size& features, double base = 10000);

/// Below, the heads are those of the values.
struct LinearAttentionOptions {
  /// [batch, heads, depth, width], as an earlier call returned it. The default is zeros.
  std::optional<Tensor> state = {};
  /// Before each token, the state is multiplied by exp(decay). It broadcasts to [batch, heads,
  /// length], or has a fourth axis with an element for each of the state's rows.
  std::optional<Tensor> decay = {};
  /// Broadcasts to [batch, heads, length], and selects the delta rule: a token writes
  /// beta * (value - key x state) in place of its value.
  std::optional<Tensor> beta = {};
  /// The default is 1 / sqrt(depth).
  std::optional<double> scale = {};
};

/// Attention that keeps a state of fixed size instead of all keys and values. Each token adds
/// key^T x value to the state, and its result is then scale * query x state.
///
/// The operands are [batch, heads, length, depth], and the values end in `width`. Queries may have
/// a multiple or a divisor of the values' heads, and keys a divisor. Returns the results, and the
/// last state, which is float32 at least unless one was given.
PLAIT_API std::pair<Tensor, Tensor> linear_attention(const Tensor& query, const Tensor& key,
                                                     const Tensor& value,
                                                     const LinearAttentionOptions& options = {});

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
