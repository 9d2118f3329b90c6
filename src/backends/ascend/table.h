#pragma once

#include "backends/ascend/recipes/recipes.h"

namespace plait::ascend {

struct Row {
  /// Plait's name for the kind of node.
  std::string_view operation;
  /// The aclnn operator that does its work.
  const char* callee;
  std::function<Results(Writer&, const Node&)> write;
};

/// The rows for one kind of node are tried in order.
const std::vector<Row>& table();

}  // namespace plait::ascend
