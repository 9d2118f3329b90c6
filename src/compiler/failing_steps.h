#pragma once

#include "graph/traversal.h"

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

}  // namespace plait
