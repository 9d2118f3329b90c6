#pragma once

#include <cstdint>

#include "frontends/importing.h"
#include "frontends/onnx/proto.h"
#include "frontends/onnx/wire.h"

// What is checked of a whole model, before any graph is built.

namespace plait::onnx {

using frontends::nesting_limit;
using frontends::node_limit;

/// Throws UnsupportedError if a ModelProto has too many nodes or nests its graphs too deep. It only
/// skims the bytes, so a refusal takes no memory, and a reader that comes after it may recurse.
void check_limits(Message model);

/// Puts each node after those that it reads from, and lists the graph's captures. Refuses a cycle,
/// a name with two definitions, and, unless `may_capture`, a name with none.
void sort_nodes(GraphProto& graph, bool may_capture);

/// The graphs among a node's attributes.
std::vector<const GraphProto*> subgraphs_of(const NodeProto& node);

/// Refuses a model that uses unsupported operators, in one error that lists them all, and one whose
/// functions nest too deep or expand to too many nodes. Returns whether it may draw random numbers.
bool check_support(const ModelProto& model);

/// The members mean what those of a ModelSummary do.
struct OperatorUse {
  std::map<std::string, int64_t> node_counts;
  std::map<std::string, std::vector<std::string>> unsupported;
  bool draws_numbers = false;
};

/// Does what `check_support` does, but lists the unsupported operators instead of refusing them.
OperatorUse find_operator_use(const ModelProto& model);

}  // namespace plait::onnx
