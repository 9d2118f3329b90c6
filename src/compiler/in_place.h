#pragma once

#include "graph/traversal.h"
#include "runtime/execution/plan.h"

// Which steps of a fused graph write over a value that nothing needs any more.

namespace plait {

/// The operand that a step only scatters into, if the step may be given its memory.
std::optional<Tensor> overwritable_base(const Node& step);

struct InPlaceWrites {
  /// For each value that a scatter overwrites, the last value that its buffer holds.
  TensorMap<Tensor> last_values;
  /// The new states that may take the memory of the old ones, and the others.
  std::vector<Donation> donations;
  std::vector<UnusedDonation> unused_donations;
};

/// For steps that run in `order`.
InPlaceWrites find_in_place_writes(const Function& fused, const Nodes& order,
                                   const std::vector<Donation>& donations);

}  // namespace plait
