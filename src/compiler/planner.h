#pragma once

#include "graph/traversal.h"
#include "kernel/request.h"
#include "runtime/execution/plan.h"

namespace plait {

/// A case of a branch, or the condition or body of a loop, which gets a plan of its own.
struct NestedFunction {
  Function function;
  std::vector<Donation> donations;
};

/// A plan whose steps still lack their launches, with what it takes to finish and to run it.
struct Draft {
  Plan plan;
  /// Each step that has a kernel has a request.
  std::vector<kernel::Request> requests;
  /// For each step, the functions nested in it.
  std::vector<std::vector<NestedFunction>> nested;
  Tensors constants;
};

/// Gives each value of a fused graph a buffer, and each of its nodes a step. Values between
/// contractions are computed in row tiles of `tile_bytes`, unless that is 0.
Draft draft_plan(const Function& fused, const std::vector<Donation>& donations = {},
                 const std::vector<Guard>& requirements = {}, int64_t tile_bytes = 0);

/// Depth-first tiling: finds the runs of steps from one contraction to another, such as a
/// feed-forward block, or an expansion, a depthwise convolution and a projection, whose values in
/// between may be larger than `tile_bytes`. Each launch of their kernels then computes one row
/// tile. `steps` are the draft's.
void tile_depth_first(Draft& draft, const Function& fused, const Nodes& steps, int64_t tile_bytes);

}  // namespace plait
