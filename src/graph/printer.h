#pragma once

#include <string>

#include "graph/node.h"

namespace plait {

/// A word for what a node does: "add", "reduce_maximum", "attention".
std::string operation_name(const Node& node);

/// Gives the text for a constant that is too large to be printed.
using WeightNames = std::function<std::string(const Tensor&)>;

/// The operation with all its attributes, and its result types. Two nodes with the same description
/// and the same inputs have the same value, unless they are Inputs, so the description is the key
/// of CSE. Without `weight_names`, a large constant goes by its serial.
std::string describe(const Node& node, const WeightNames& weight_names = nullptr);

/// Prints one line for each node. Without origins, the text identifies what the function computes.
std::string print(const Function& function, bool with_origins,
                  const WeightNames& weight_names = nullptr);

std::string to_string(Schedule schedule);

}  // namespace plait
