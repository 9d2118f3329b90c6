#pragma once

#include "graph/traversal.h"

namespace plait {

/// The steps that are the first to check some indices. The scatter of a lookup's gradient comes at
/// the end of a backward pass, but cannot fail once the lookup has not. Calls of a library count
/// too, since it may decline or want more memory than there is.
std::unordered_set<const Node*> steps_that_may_fail(const Nodes& order);

}  // namespace plait
