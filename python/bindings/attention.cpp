#include "plait/attention.h"

#include "binding.h"

namespace plait::python {

void bind_attention(nb::module_& module, TensorClass& /*tensor*/) {
  module.def("scaled_dot_product_attention", &scaled_dot_product_attention, "query"_a, "key"_a,
             "value"_a, "mask"_a = nb::none(), nb::kw_only(), "is_causal"_a = false,
             "scale"_a = nb::none(), "dropout"_a = 0.0, "random_key"_a = nb::none(),
             R"(softmax(scale * query @ key.mT + mask) @ value, without storing the scores.

The operands are [..., queries, depth], [..., keys, depth] and [..., keys, width]. Along axis -3, a
group of query heads may share one key and value head. A bool mask is true where a query sees a key,
and any other is added to the scores. `is_causal` hides the keys after each query's own position.
The default scale is 1 / sqrt(depth). A query that sees no key gets zeros. `dropout` zeroes each
weight with that probability, by `random_key` if there is one.)");
  module.def("rotary_embedding", &rotary_embedding, "x"_a, "cosine"_a, "sine"_a, nb::kw_only(),
             "interleaved"_a = false,
             R"(Rotates pairs of features along the last axis.

The cosines and sines of the angles broadcast to [..., features / 2]. A pair is two neighbours if
`interleaved`, and otherwise one feature from each half.)");
}

}  // namespace plait::python
