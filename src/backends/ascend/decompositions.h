#pragma once

#include "graph/node.h"

namespace plait::ascend {

/// The same results from simpler nodes on `operands`, for a node that no row takes. Nothing if
/// there is no exact way to say it.
std::optional<Tensors> decomposition_of(const Node& node, const Tensors& operands);

}  // namespace plait::ascend
