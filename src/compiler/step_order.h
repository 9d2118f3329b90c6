#pragma once

#include "compiler/failing_steps.h"
#include "runtime/execution/plan.h"

// The order of a fused graph's steps, which decides its peak memory and what it can do in place.

namespace plait {

/// The nodes of `fused`, each after its inputs. A step that frees more than it stores runs as soon
/// as it can, and one that overwrites a donated input waits until nothing needs that.
Nodes order_steps(const Function& fused, std::vector<Donation> donations,
                  const FailingSteps& failing);

}  // namespace plait
