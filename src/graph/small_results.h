#pragma once

#include "graph/node.h"

// A lazy result can be far smaller than the arrays behind it, as each of a list of losses is. None
// is over the backlog limit alone, but each keeps its batch alive. So every thread keeps track of
// such results, and computes them once they pin much memory between them.

namespace plait {

/// Counts a new array, and gives what holding on to it adds to a backlog.
int64_t add_to_backlog(const Array& array);

/// Keeps track of `node` if its result is small beside its backlog.
void note_small_result(const Node& node);

/// Notes results that were made without `limit_backlog`, as those of a transform are.
void note_small_results(const Tensors& results);

/// Computes the small results that have been noted, if they keep much memory alive.
void compute_small_results();

}  // namespace plait
