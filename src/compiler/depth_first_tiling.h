#pragma once

#include "compiler/planner.h"
#include "graph/traversal.h"

namespace plait {

/// Fuses across contractions: finds the runs of steps from one contraction to another, such as a
/// feed-forward block, or an expansion, a depthwise convolution and a projection, whose values in
/// between may be larger than `tile_bytes`. Their kernels get a Band. `steps` are the draft's.
void tile_depth_first(Draft& draft, const Function& fused, const Nodes& steps, int64_t tile_bytes);

}  // namespace plait
