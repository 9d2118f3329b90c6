#pragma once

#include "kernel/request.h"
#include "runtime/plan.h"

namespace plait {

/// A plan whose steps still lack their launches, with what it takes to finish and to run it.
struct Draft {
  Plan plan;
  /// One for each step.
  std::vector<kernel::Request> requests;
  std::vector<Array> constants;
};

/// Gives each value of a fused graph a buffer, and each Group a step.
Draft draft_plan(const Function& fused);

}  // namespace plait
