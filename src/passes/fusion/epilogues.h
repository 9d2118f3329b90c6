#pragma once

#include "graph/traversal.h"

namespace plait {

/// Finds the elementwise work that each contraction can finish while its tile is at hand: the
/// longest run of maps and reshapes after it that ends in one value, with no other way out.
///
/// Returns the last value of each run, mapped to the rest of it, the contraction included.
TensorMap<Tensors> find_epilogues(const Nodes& order, const Uses& uses);

}  // namespace plait
