#pragma once

#include "graph/rows.h"

// What schedules ask about the work in a group.

namespace plait {

/// One for each element of each float map and reduction.
Expr operation_count(const Function& body);

/// Whether a result of a Rows group has one element for each row, and not the whole shape.
bool is_per_row(const Function& body, const Tensor& result);

/// Whether a sweep runs along the innermost axis.
bool is_row_contiguous(const RowSpace& rows, const Nodes& reductions);

/// Whether a Rows group has neither reductions nor results with one element for each row.
bool is_elementwise(const Function& body);

/// For each input and then each result of the call in a Library group, the number of the step's
/// buffer. They differ where the call reads a tensor twice, which is one argument of its group.
std::vector<int> buffers_of_call(const Group& group);

/// Finds the node that a group is built around, such as the Contract of a Contraction group.
template <class Operation>
const Node& main_node(const Function& body) {
  const Nodes nodes = topological_order(body.outputs);
  return **std::ranges::find_if(nodes,
                                [](const Node* node) { return node->as<Operation>() != nullptr; });
}

/// Gives 1 where `value` is positive, and else 0. Products of such flags choose a bucket of sizes.
inline Expr flag_of(const Expr& value) { return minimum(maximum(value, 0), 1); }

}  // namespace plait
