#pragma once

#include <mutex>
#include <optional>

#include "graph/traversal.h"
#include "platform/concurrency.h"

// These functions decide the life of a lazy tensor: which parts of its graph are worth keeping when
// it is computed, and when it has waited long enough.

namespace plait {

/// The lock on the edges of uncomputed nodes.
class GraphLock {
  inline static std::recursive_mutex mutex_;
  ForkGuard guard_{ForkGuard::Kind::Section};
  std::scoped_lock<std::recursive_mutex> lock_{mutex_};
};

/// Keeps other threads from computing `tensor`, or anything behind it, while its graph is read.
std::optional<GraphLock> lock_graph(const Tensor& tensor);
inline GraphLock lock_graph() { return {}; }

/// Finds the nodes that are held outside, and that are better stored than computed again.
Nodes worth_keeping(const Nodes& order, const Tensors& requested);

/// Makes `values` the results of `node`, and lets go of the graph behind it.
void set_evaluated(const Node& node, Tensors values);

bool reads_borrowed_memory(const Tensor& tensor);

/// Computes `tensor` if the graph behind it has grown too long, or holds too much memory. Does the
/// same for this thread's earlier small results, once they hold too much between them.
void limit_backlog(const Tensor& tensor);

/// While this object lives, this thread computes no tensor unasked.
struct NoAutoEvalScope : ScopedValue<bool> {
  NoAutoEvalScope();
};

// A lazy result can be far smaller than the arrays behind it, as each of a list of losses is. None
// is over the backlog limit alone, but each keeps its batch alive. So every thread keeps track of
// such results, and computes them once they pin much memory between them.

/// Counts a new array, and gives what holding on to it adds to a backlog.
int64_t add_to_backlog(const Array& array);

/// Notes results that were made without `limit_backlog`, as those of a transform are.
void note_small_results(const Tensors& results);

/// Computes the small results that have been noted, if they keep much memory alive.
void compute_small_results();

}  // namespace plait
