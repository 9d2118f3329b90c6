#pragma once

#include "compiler/planner.h"
#include "graph/traversal.h"

namespace plait {

/// Fuses across contractions: finds the runs of steps from one contraction to another, such as a
/// feed-forward block, or an expansion, a depthwise convolution and a projection, whose values in
/// between may be larger than `band_bytes`. Their kernels get a Band. `steps` are the draft's.
void fuse_in_bands(Draft& draft, const Function& fused, const Nodes& steps, int64_t band_bytes);

}  // namespace plait
