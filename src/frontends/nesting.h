#pragma once

#include "frontends/values.h"
#include "program/tracer.h"

// Branches and loops over a model's values, as steps of the plan. Each body compiles once.

namespace plait::frontends {

/// `condition` is a bool of rank 0.
Values branch_on(Tracer& tracer, const Tensor& condition, const std::function<Values()>& if_true,
                 const std::function<Values()>& if_false);

/// As `branch_on`, but a branch on sizes or static values is chosen while tracing, and each outcome
/// is a specialisation. So is one on data whose sides have nothing in common.
Values choose_branch(Tracer& tracer, const Tensor& condition,
                     const std::function<Values(bool)>& chosen);

/// What one round of a loop gives.
struct RoundResults {
  /// A bool of rank 0.
  Tensor goes_on;
  Values state;
  Tensors kept = {};
};

struct LoopDefinition {
  /// The most rounds to run, as an int64 of rank 0.
  std::optional<Tensor> limit;
  /// Whether the first round runs.
  Tensor starts;
  Values initial;
  std::function<RoundResults(const Tensor& number, const Values& state)> round;
};

/// Gives the last state, and then each kept tensor of all rounds along a new first axis.
Values loop_over(Tracer& tracer, const LoopDefinition& loop);

}  // namespace plait::frontends
