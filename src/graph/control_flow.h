#pragma once

#include "graph/traversal.h"

// What the transforms, the passes and the backends ask about branches and loops.

namespace plait {

/// Whether the loop runs exactly as many rounds as its bound.
bool is_counted(const While& loop);

/// The condition of a counted loop over these operands.
Function always_true(const Tensors& operands);

/// What each round adds to a carried int64 of rank 0, if that is a known number.
std::optional<int64_t> counter_step(const While& loop, int position);

inline bool is_control_flow(const Node& node) {
  return node.as<While>() != nullptr || node.as<Branch>() != nullptr;
}

/// The operand that input number `position` of a nested function stands for.
inline const Tensor& operand_for(const Node& node, int position) {
  return node.inputs[node.as<Branch>() != nullptr ? position + 1 : position];
}

/// The nodes of `function`, each followed by those of the functions nested in it.
Nodes nodes_within(const Function& function);

/// Whether a function nested in `node` binds a symbol. No edge leads from such a step to the nodes
/// that use its symbol, so those must not be moved.
bool binds_within(const Node& node);

/// The operation of a branch or a loop, with `transform` applied to each of its functions.
Operation with_nested_functions(const Node& node,
                                const std::function<Function(const Function&)>& transform);

/// The position of the operand that `value` is a later version of: the base of a scatter, the
/// initial value of a loop, or what every case of a branch writes parts of or passes on.
std::optional<int> earlier_version(const Tensor& value);

/// Follows `earlier_version` as far as it leads.
Tensor first_version(Tensor value);

// Where the positions of a batch disagree about a branch or a loop, all of them do the work that
// any needs. The next two composites are all that then crosses between positions. No result
// depends on which positions are taken together, so a kernel may apply them to each SIMD vector.

/// flags [batch] -> whether any is set.
constexpr std::string_view any_position_name = "any_position";
/// (flags [batch], x [batch, ...]) -> x, in which each position whose flag is not set has the
/// elements of one and the same position whose flag is.
constexpr std::string_view repeat_active_name = "repeat_active";

}  // namespace plait
