#pragma once

#include "graph/node.h"

namespace plait {

/// The graph behind some lazy tensors, as a program that does not depend on their values: arrays
/// and numbers are its inputs, and the offsets of slices are its symbols. A loop then makes the
/// same program in each round.
struct Snapshot {
  /// `tensors` are not traced. With `keeps_others`, the program also computes what else is worth
  /// keeping on the way.
  static Snapshot of(const Tensors& tensors, bool keeps_others);

  Function function;
  std::vector<Array> inputs;
  Sizes symbols;
  /// The nodes that it computes. Its outputs are all their results, in order.
  std::vector<std::shared_ptr<const Node>> targets;
  /// Whether any of its nodes was made under a NanCheck.
  bool is_watched = false;
};

}  // namespace plait
