#pragma once

#include "graph/node.h"

namespace plait::cpu {

/// Has precompiled routines sort values whose order nothing else reads, and find the true elements
/// of a mask. Their definitions would look each value up, and scan and scatter.
Function call_searches(const Function& function);

void register_search_routines();

}  // namespace plait::cpu
