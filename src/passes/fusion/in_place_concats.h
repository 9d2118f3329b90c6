#pragma once

#include "graph/node.h"

// Which concatenations are written in place.

namespace plait {

/// Whether a node that is to be stored is a concatenation whose pieces had better be written
/// straight into it.
bool is_worth_concatenating_in_place(const Node& node);

/// Counts the segments that the nodes which bind a symbol divide a program into. A piece can only
/// be written into a concatenation once the sizes of all the pieces are known.
class Segments {
 public:
  /// Takes the nodes in the order in which they run.
  void note(const Node& node);
  int current() const { return current_; }
  int first_to_know_layout(const Node& concat) const;

 private:
  /// For each symbol that has been bound, the segment that follows.
  std::unordered_map<int, int> first_segments_;
  int current_ = 0;
};

/// The outputs that append to an input of open length, as a decoder's keys and values do, and whose
/// sizes are known when a call starts.
std::vector<int> find_kv_caches(const Function& function);

/// Whether a step is an in-place concat whose first piece is an input, which lies in place before
/// the plan runs.
bool is_kv_cache(const Node& node);

bool is_in_place_concat(const Node& node);
int concat_axis(const Node& step);

}  // namespace plait
