#pragma once

#include "compiler/planner.h"
#include "graph/traversal.h"

namespace plait {

/// Depth-first tiling: finds the runs of steps from one contraction to another, such as a
/// feed-forward block, or an expansion, a depthwise convolution and a projection, whose values in
/// between may be larger than `tile_bytes`. Each launch of their kernels then computes one row
/// tile. `steps` are the draft's.
void tile_depth_first(Draft& draft, const Function& fused, const Nodes& steps, int64_t tile_bytes);

}  // namespace plait
