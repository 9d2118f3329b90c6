#pragma once

#include <unordered_map>
#include <vector>

#include "graph/node.h"

namespace plait::kernel {

/// What a kernel is to be made from.
struct Request {
  Group group;
  /// In elements, for each input and then each result.
  std::vector<Shape> strides;
  /// For each Gather and Scatter, the number under which it reports its first axis.
  std::unordered_map<const Node*, int> first_checks;
};

}  // namespace plait::kernel
