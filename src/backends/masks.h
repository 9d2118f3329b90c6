#pragma once

#include <optional>

#include "graph/node.h"
#include "kernel/index_space.h"

// What can be told about the keys that an attention's score function hides.

namespace plait {

/// Whether it is -inf throughout.
bool is_hidden_score(const Tensor& score);

/// How many of the first keys can be visible to any of the queries before `end_query`, rounded up
/// to `multiple` within their number. The last two of `indices` are the variables of query and key.
kernel::Value visible_keys(kernel::IndexSpace& space, const Tensor& scores, const Indices& indices,
                           kernel::Value end_query, int multiple);

/// What the last steps of the score function, which add masks or choose by them, make of a 0.
std::optional<Tensor> additive_mask(const Tensor& scores, const Tensor& products);

}  // namespace plait
