#pragma once

#include <mutex>

#include "graph/traversal.h"

// The life of a lazy tensor: which parts of its graph are worth keeping when it is computed, and
// when it has waited long enough.

namespace plait {

/// Keeps other threads from computing `tensor`, or anything behind it, while its graph is read.
std::unique_lock<std::recursive_mutex> hold_still(const Tensor& tensor);
std::unique_lock<std::recursive_mutex> hold_all_still();

/// The nodes of `order`, the graph behind `requested`, that something outside it still refers to
/// and that are better stored than computed again.
Nodes worth_keeping(const Nodes& order, const Tensors& requested);

/// Makes `values` the results of `node`, and lets go of the graph behind it.
void settle(const Node& node, Tensors values);

/// What holding on to an array adds to a backlog, in which one node counts 1.
int64_t backlog_of(const Array& array);

/// Computes `tensor` if the graph behind it has grown too long, or holds too much memory.
void limit_backlog(const Tensor& tensor);

/// While it lives, this thread computes no tensor unasked.
class BacklogAllowed {
 public:
  BacklogAllowed();
  ~BacklogAllowed();
  BacklogAllowed(const BacklogAllowed&) = delete;
  BacklogAllowed& operator=(const BacklogAllowed&) = delete;
};

}  // namespace plait
