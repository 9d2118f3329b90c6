#pragma once

#include "compiler/failing_steps.h"
#include "runtime/execution/plan.h"

// Which steps of a fused graph write over a value that nothing needs any more.

namespace plait {

/// The operand that a scatter, a loop or a branch turns into `result`, if the two may share memory.
std::optional<Tensor> overwritable_base(const Tensor& result);

/// Whether only scatters, loops and branches lead from a donation's input to its output.
bool is_partial_write(const Function& fused, const Donation& donation);

struct InPlaceWrites {
  /// For each value that a step overwrites, the last value that its buffer holds.
  TensorMap<Tensor> last_values;
  /// The results that may be given the memory of their `overwritable_base`.
  TensorSet overwriting;
  /// The outputs that may take the memory of their inputs, and those that may not.
  std::vector<Donation> donations;
  std::vector<UnusedDonation> unused_donations;
};

/// Decides the writes in place for steps that run in `order`.
InPlaceWrites find_in_place_writes(const Function& fused, const Nodes& order,
                                   const std::vector<Donation>& donations,
                                   const FailingSteps& failing);

}  // namespace plait
