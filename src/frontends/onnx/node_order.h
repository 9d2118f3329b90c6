#pragma once

#include "frontends/onnx/proto.h"

namespace plait::onnx {

/// Puts each node after those that it reads from, and lists the graph's captures. Refuses a cycle,
/// a name with two definitions, and, unless `may_capture`, a name with none.
void sort_nodes(GraphProto& graph, bool may_capture);

/// The graphs among a node's attributes.
std::vector<const GraphProto*> subgraphs_of(const NodeProto& node);

}  // namespace plait::onnx
