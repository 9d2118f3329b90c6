#include "passes/layout/inner_axes.h"

#include "graph/primitives.h"
#include "graph/traversal.h"
#include "graph/winograd_transform.h"

namespace plait {
namespace {

/// The values from which only elementwise work leads to the outputs. Those are row-major, so they
/// may as well be reordered before that work, which may then update a state in place.
TensorSet find_final_values(const Function& function, const Nodes& order) {
  const Uses uses(function);
  TensorSet found;
  const auto is_final = [&](const Node* user) { return found.contains(user->result()); };
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    const bool is_elementwise =
        ((*node)->as<Map>() != nullptr && !is_map((*node)->result(), MapOp::Copy)) ||
        (*node)->as<Reindex>() != nullptr || (*node)->as<Concat>() != nullptr;
    if (is_elementwise && std::ranges::all_of(uses.users((*node)->result()), is_final)) {
      found.insert((*node)->result());
    }
  }
  return found;
}

}  // namespace

bool is_broadcast(const Tensor& x) {
  return as_view(x) != nullptr && shape_before_broadcast({x}) != shape_of(x);
}

InnerAxes::InnerAxes(const Function& function, const TensorSet& fixed) {
  const Nodes order = topological_order(function.outputs);
  const TensorSet final_values = find_final_values(function, order);
  for (const Node* node : order) {
    if (final_values.contains(node->result()) || fixed.contains(node->result())) continue;
    if (const std::optional<int> axis = find(*node)) axes_.emplace(node->result(), *axis);
  }
}

std::optional<int> InnerAxes::of(const Tensor& tensor) const {
  const auto found = axes_.find(tensor);
  return found == axes_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int> InnerAxes::find(const Node& node) const {
  const Shape& shape = node.types[0].shape;
  if (node.as<Contract>() != nullptr || is_winograd_transform(node) || is_library_call(node)) {
    return shape.back() == 1 ? std::nullopt : std::optional(count(shape) - 1);
  }
  if (const auto* view = node.as<Reindex>()) return mover(node, view->indices);
  if (const auto* gather = node.as<Gather>()) return mover(node, gather->indices);
  const bool keeps_axes = (node.as<Map>() != nullptr && !is_map(node.result(), MapOp::Copy)) ||
                          node.as<Concat>() != nullptr || node.as<Reduce>() != nullptr;
  if (!keeps_axes) return std::nullopt;
  for (const Tensor& operand : node.inputs) {
    const std::optional<int> axis = of(operand);
    if (axis && shape_of(operand)[*axis] != 1 && !is_broadcast(operand)) return axis;
  }
  return std::nullopt;
}

/// The axis of the result that steps along the inner axis of the source.
std::optional<int> InnerAxes::mover(const Node& node, const Indices& indices) const {
  const std::optional<int> source_axis = of(node.inputs[0]);
  if (!source_axis || contains(indexed_axes(node), *source_axis)) return std::nullopt;
  const Expr& index = indices[*source_axis];
  std::vector<int> movers = sequence(0, count(node.types[0].shape));
  std::erase_if(movers, [&](int axis) { return !uses_index(index, axis); });
  const Atom* division = index.atom();
  const bool repeats_each = division != nullptr && division->kind == Atom::Kind::FloorDivide &&
                            division->right.bounds().high <= 2;
  // An axis that joins the source's with others, as channels join their groups, steps along it too.
  const bool is_joined = division != nullptr && division->kind == Atom::Kind::Modulo;
  const Expr& stepping = is_joined ? division->left : index;
  if (!repeats_each)
    std::erase_if(movers, [&](int axis) { return stride_of(stepping, axis) != 1; });
  return movers.empty() ? std::nullopt : std::optional(movers.back());
}

}  // namespace plait
