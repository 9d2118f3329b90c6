#pragma once

#include "graph/traversal.h"
#include "runtime/execution/plan.h"

// The order of a fused graph's steps, which decides its peak memory and what it can do in place.

namespace plait {

/// The nodes of `fused`, each after its inputs. A step that frees more than it stores runs as soon
/// as it can, and one that makes a new state waits until nothing needs the old.
Nodes order_steps(const Function& fused, const std::vector<Donation>& donations);

}  // namespace plait
