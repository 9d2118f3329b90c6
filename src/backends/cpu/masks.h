#pragma once

#include <optional>

#include "graph/node.h"

// What can be told about the keys that an attention's score function hides.

namespace plait::cpu {

/// The comparisons of positions: the score at `indices` is -inf where any of these is negative.
std::vector<Expr> hiding_margins(const Tensor& scores, const Indices& indices);

/// The last steps of the score function, which add masks or choose by them, applied to a score of
/// 0.
std::optional<Tensor> additive_mask(const Tensor& scores, const Tensor& products);

}  // namespace plait::cpu
