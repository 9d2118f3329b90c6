#include "plait/attention.h"

#include "binding.h"

namespace plait::python {
namespace {

void bind_paged_attention(nb::module_& module) {
  module.def(
      "paged_attention",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& key_pages,
         const Tensor& value_pages, const Tensor& page_table, const Tensor& starts,
         std::optional<double> scale, std::optional<double> soft_cap,
         std::optional<int64_t> left_window) {
        const auto [result, pages] =
            paged_attention(query, key, value, {key_pages, value_pages}, page_table, starts,
                            {scale, soft_cap, left_window});
        return std::tuple(result, pages.keys, pages.values);
      },
      "query"_a, "key"_a, "value"_a, "key_pages"_a, "value_pages"_a, "page_table"_a, "starts"_a,
      nb::kw_only(), "scale"_a = nb::none(), "soft_cap"_a = nb::none(),
      "left_window"_a = nb::none(),
      R"(Causal attention of new tokens over their texts. Returns the results and both new pools.

The float32 operands are [texts, length, heads, depth], with fewer heads for `key` and `value` if
they are shared. The pools are [pages, key heads, depth, 64] and [pages, key heads, 64, width]. Row t
of `page_table` lists the pages of text t in order, and that text has `starts[t]` earlier tokens.)");
}

}  // namespace

void bind_attention(nb::module_& module) {
  using MaybeTensor = const std::optional<Tensor>&;
  module.def(
      "scaled_dot_product_attention",
      [](const Tensor& query, const Tensor& key, const Tensor& value, MaybeTensor mask,
         MaybeTensor bias, bool is_causal, std::optional<double> scale,
         std::optional<double> soft_cap, std::optional<int64_t> left_window,
         std::optional<int64_t> right_window, MaybeTensor sinks, MaybeTensor query_positions,
         MaybeTensor key_lengths, double dropout, MaybeTensor random_key) {
        return scaled_dot_product_attention(
            query, key, value,
            {mask, bias, is_causal, scale, soft_cap, left_window, right_window, sinks,
             query_positions, key_lengths, dropout, random_key});
      },
      "query"_a, "key"_a, "value"_a, "mask"_a = nb::none(), nb::kw_only(), "bias"_a = nb::none(),
      "is_causal"_a = false, "scale"_a = nb::none(), "soft_cap"_a = nb::none(),
      "left_window"_a = nb::none(), "right_window"_a = nb::none(), "sinks"_a = nb::none(),
      "query_positions"_a = nb::none(), "key_lengths"_a = nb::none(), "dropout"_a = 0.0,
      "random_key"_a = nb::none(),
      R"(softmax(scale * query @ key.mT + mask) @ value, without storing the scores.

The operands are [..., queries, depth], [..., keys, depth] and [..., keys, width]. Along axis -3, a
group of query heads may share one key and value head. A bool mask is true where a query sees a key.
Any other is added to the scores, and so is `bias`. The default scale is 1 / sqrt(depth). Before
anything is added, `soft_cap` turns each score s into soft_cap * tanh(s / soft_cap).

`is_causal` hides the keys after each query's own position, and a window those that lie more than
`left_window` before it or `right_window` after it. `query_positions`, which broadcasts to
[..., queries], replaces the positions 0, 1, 2 and so on. `key_lengths` broadcasts to the batch
axes, and hides all but so many of the first keys. A query that sees no key gets zeros.

`sinks` broadcasts to the batch axes, and gives each row's softmax one more score, which has no
value. `dropout` zeroes each weight with that probability, by `random_key` if there is one.)");
  bind_paged_attention(module);
  module.def("rotary_embedding", &rotary_embedding, "x"_a, "cosine"_a, "sine"_a, nb::kw_only(),
             "interleaved"_a = false, "features"_a = nb::none(),
             R"(Rotates pairs among the first `features` along the last axis, or among all.

The cosines and sines of the angles broadcast to [..., features / 2]. A pair is two neighbours if
`interleaved`, and otherwise one feature from each half.)");
  module.def("rotary_angles", &rotary_angles, "positions"_a, "features"_a, nb::kw_only(),
             "base"_a = 10000.0,
             R"(The usual angles of a rotary embedding, as [*positions.shape, features // 2].

Pair number n turns by position / base ** (2 * n / features). The angles are float32, or float64 if
the positions are.)");
  module.def(
      "linear_attention",
      [](const Tensor& query, const Tensor& key, const Tensor& value, MaybeTensor state,
         MaybeTensor decay, MaybeTensor beta, std::optional<double> scale) {
        return linear_attention(query, key, value, {state, decay, beta, scale});
      },
      "query"_a, "key"_a, "value"_a, "state"_a = nb::none(), nb::kw_only(), "decay"_a = nb::none(),
      "beta"_a = nb::none(), "scale"_a = nb::none(),
      R"(Attention with a state of fixed size. Returns the results and the last state.

The operands are [batch, heads, length, depth], and the values end in `width`. Queries may have a
multiple or a divisor of the values' heads, and keys a divisor. The state is [batch, heads, depth,
width], and starts as zeros unless it is given.

Each token multiplies the state by exp(decay), adds outer(key, value) to it, and has the result
scale * query @ state. With `beta`, it writes beta * (value - key @ state) in place of its value,
which is the delta rule. Both gates broadcast to [batch, heads, length], and `decay` may have a
fourth axis of size `depth`. The default scale is 1 / sqrt(depth).)");
}

}  // namespace plait::python
