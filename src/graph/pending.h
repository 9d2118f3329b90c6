#pragma once

#include <mutex>
#include <optional>

#include "graph/traversal.h"
#include "platform/concurrency.h"

// The life of a lazy tensor: which parts of its graph are worth keeping when it is computed, and
// when it has waited long enough.

namespace plait {

/// The lock on the edges of uncomputed nodes.
class GraphLock {
 public:
  GraphLock();

 private:
  ForkGuard guard_{ForkGuard::Kind::Section};
  std::scoped_lock<std::recursive_mutex> lock_;
};

/// Keeps other threads from computing `tensor`, or anything behind it, while its graph is read.
std::optional<GraphLock> lock_graph(const Tensor& tensor);
inline GraphLock lock_graph() { return {}; }

/// The nodes of `order`, the graph behind `requested`, that something outside it still refers to
/// and that are better stored than computed again.
Nodes worth_keeping(const Nodes& order, const Tensors& requested);

/// Makes `values` the results of `node`, and lets go of the graph behind it.
void set_evaluated(const Node& node, Tensors values);

bool reads_borrowed_memory(const Tensor& tensor);

/// Counts a new array. Gives what holding on to it adds to a backlog, in which one node counts 1.
int64_t add_to_backlog(const Array& array);

/// Computes `tensor` if the graph behind it has grown too long, or holds too much memory. Does the
/// same for this thread's earlier small results, once they hold too much between them.
void limit_backlog(const Tensor& tensor);

/// For results that were made without `limit_backlog`, as those of a transform are.
void note_small_results(const Tensors& results);

/// Computes the small results that have been noted, if they keep much memory alive.
void compute_small_results();

/// While it lives, this thread computes no tensor unasked.
class NoAutoEvalScope {
 public:
  NoAutoEvalScope();
  ~NoAutoEvalScope();
  NoAutoEvalScope(const NoAutoEvalScope&) = delete;
  NoAutoEvalScope& operator=(const NoAutoEvalScope&) = delete;
};

}  // namespace plait
