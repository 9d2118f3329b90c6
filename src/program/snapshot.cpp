#include "program/snapshot.h"

#include "graph/pending.h"
#include "graph/primitives.h"
#include "passes/passes.h"

namespace plait {
namespace {

/// Moves the numbers that say where a slice lies into symbols.
struct OffsetLifter {
  Expr lifted(const Expr& value) const {
    const int64_t offset = value.offset();
    const Expr symbol = Expr::symbol(count(symbols), "offset" + std::to_string(symbols.size()));
    symbols.push_back(std::abs(offset));
    return value - offset + (offset < 0 ? -symbol : symbol);
  }

  void lift(Indices& indices, std::vector<Expr>& conditions, const Node& node) const {
    const Shape& source = shape_of(node.inputs[0]);
    for (int axis = 0; axis < count(indices); ++axis) {
      const auto [low, high] = indices[axis].bounds();
      const bool is_whole = low == 0 && high + 1 >= source[axis].offset();
      if (!is_whole && !contains(indexed_axes(node), axis)) indices[axis] = lifted(indices[axis]);
    }
    for (Expr& condition : conditions) condition = lifted(condition);
  }

  Operation operator()(const Node& node) const {
    Operation operation = node.operation;
    if (auto* view = std::get_if<Reindex>(&operation)) lift(view->indices, view->conditions, node);
    if (auto* scatter = std::get_if<Scatter>(&operation)) {
      lift(scatter->indices, scatter->conditions, node);
    }
    if (auto* iota = std::get_if<Iota>(&operation); iota != nullptr && iota->value.offset() > 0) {
      iota->value = lifted(iota->value);
    }
    return operation;
  }

  Sizes& symbols;
};

}  // namespace

Snapshot Snapshot::of(const Tensors& tensors, bool keeps_others) {
  const auto lock = lock_graph();
  const Nodes order = topological_order(tensors);
  Snapshot snapshot;
  snapshot.is_watched = std::ranges::any_of(order, &Node::is_watched);
  // A NaN in a value that is merely kept is no fault, but would lose its origin.
  const Nodes kept = keeps_others && !snapshot.is_watched ? worth_keeping(order, tensors) : Nodes();
  std::unordered_set<const Node*> wanted(kept.begin(), kept.end());
  for (const Tensor& tensor : tensors) wanted.insert(&Node::of(tensor));

  Renaming copies;
  for (const Node* node : order) {
    const OriginScope scope(node->origin);
    if (node->as<Constant>() != nullptr) {
      snapshot.inputs.push_back(stored_array_of(node->result()));
      snapshot.function.inputs.push_back(input("", node->types[0]));
      copies.set(node->results(), {snapshot.function.inputs.back()});
      continue;
    }
    const Tensors copy =
        Node::make(OffsetLifter{snapshot.symbols}(*node), copies(node->inputs), node->types);
    copies.set(node->results(), copy);
    if (!wanted.contains(node)) continue;
    snapshot.targets.push_back(node->shared_from_this());
    snapshot.function.outputs.insert(snapshot.function.outputs.end(), copy.begin(), copy.end());
  }
  // Each use of a custom derivative has a number of its own, which would make the program unique.
  snapshot.function = decompose(
      snapshot.function, [](const Composite& whole) { return !whole.name.ends_with(custom_name); });
  return snapshot;
}

}  // namespace plait
