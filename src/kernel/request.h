#pragma once

#include <unordered_map>
#include <vector>

#include "graph/node.h"

namespace plait::kernel {

/// The rows that one launch of a kernel computes, where all axes of its results but the last count
/// as rows.
struct RowTile {
  Expr first;
  Expr rows;
};

/// Everything that a backend makes one kernel from.
struct Request {
  Group group;
  /// The strides of each input and then each result, in elements.
  std::vector<Shape> strides;
  /// The number under which each Gather and Scatter reports its first axis.
  std::unordered_map<const Node*, int> first_checks;
  /// How many threads share the tasks. Their size may depend on it, but no result may.
  Expr threads = 1;
  std::optional<RowTile> row_tile = std::nullopt;
  /// With a row tile, for each input and then each result: the offset that its memory starts at.
  std::vector<Expr> origins = {};
  /// Whether it may overwrite a state after steps with checks. A device runs on when one has
  /// failed, so this kernel must then do nothing.
  bool yields_to_failure = false;
};

}  // namespace plait::kernel
