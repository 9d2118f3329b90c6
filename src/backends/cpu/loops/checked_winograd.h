#pragma once

#include "kernel/evaluator.h"

namespace plait::cpu {

/// The most results that a tile of a CheckedWinogradTransform has.
constexpr int checked_tile_limit = 16;

/// Tests the values that `evaluator` has for a checked transform at `places`, and from then on
/// supplies plain sums of products in place of those that may be spoiled. `scratch` has room for a
/// vector of each result of a tile.
void check_winograd_transform(kernel::IndexSpace& space, kernel::Evaluator& evaluator,
                              const Node& transform, const std::vector<Indices>& places,
                              kernel::Value scratch);

}  // namespace plait::cpu
