#pragma once

#include "graph/traversal.h"
#include "runtime/execution/plan.h"

// Which steps of a fused graph write over a value that nothing needs any more.

namespace plait {

/// Finds the steps of a fused graph that may fail, which no write to a state may come before.
class FailingSteps {
 public:
  explicit FailingSteps(const Function& fused);

  /// The steps that are the first in `order` to check some indices. The scatter of a lookup's
  /// gradient comes at the end of a backward pass, but cannot fail once the lookup has not. Calls
  /// of a library count too, since it may decline or want more memory than there is.
  std::unordered_set<const Node*> in(const Nodes& order) const;

 private:
  struct Check {
    /// Checks of the same positions against the same extent have the same description.
    std::string description;
    bool covers_every_index = false;
  };

  std::unordered_map<const Node*, std::vector<Check>> checks_;
};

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

// The order of a fused graph's steps, which decides its peak memory and what it can do in place.

/// The nodes of `fused`, each after its inputs. A step that frees more than it stores runs as soon
/// as it can, and one that overwrites a donated input waits until nothing needs that.
Nodes order_steps(const Function& fused, std::vector<Donation> donations,
                  const FailingSteps& failing);

}  // namespace plait
