#include "base/text.h"
#include "graph/primitives.h"
#include "graph/printer.h"
#include "graph/traversal.h"
#include "passes/passes.h"

namespace plait {
namespace {

std::string operands_text(const Node& node) {
  return join(map_each(node.inputs, [](const Tensor& operand) {
    return text("{}.{}", Node::of(operand).serial, Node::result_of(operand));
  }));
}

/// Says everything about a loop but what it stacks.
std::string rounds_text(const While& loop) {
  return text("{}\n{}{}", loop.bound.value_or(-1), print(loop.condition, /*with_origins=*/false),
              print({loop.body.inputs, part(loop.body.outputs, 0, loop.carried)},
                    /*with_origins=*/false));
}

/// The sets of two or more loops that differ only in what they stack.
std::vector<Nodes> find_twin_loops(const Function& function) {
  std::map<std::string, Nodes> by_operands;
  for (const Node* node : topological_order(function.outputs)) {
    if (node->as<While>() != nullptr) by_operands[operands_text(*node)].push_back(node);
  }
  std::vector<Nodes> found;
  for (const auto& [operands, loops] : by_operands) {
    if (loops.size() < 2) continue;
    std::map<std::string, Nodes> by_rounds;
    for (const Node* node : loops) by_rounds[rounds_text(*node->as<While>())].push_back(node);
    for (const auto& [rounds, twins] : by_rounds) {
      if (twins.size() > 1) found.push_back(twins);
    }
  }
  return found;
}

/// Gives the results of each of `twins`, from one loop.
std::vector<Tensors> run_as_one(const Nodes& twins, const Tensors& operands) {
  While merged = *twins[0]->as<While>();
  for (const Node* node : part(twins, 1)) {
    const Function& body = node->as<While>()->body;
    const Function stacks{body.inputs, part(body.outputs, merged.carried)};
    merged.body.outputs = joined(merged.body.outputs, call(stacks, merged.body.inputs));
  }
  const Tensors results = repeat_while(merged, operands);
  int next = merged.carried;
  return map_each(twins, [&](const Node* node) {
    const int first = std::exchange(next, next + count(node->types) - merged.carried);
    return joined(part(results, 0, merged.carried), part(results, first, next));
  });
}

}  // namespace

Function merge_loops(const Function& function) {
  const std::vector<Nodes> sets = find_twin_loops(function);
  if (sets.empty()) return function;
  std::unordered_map<const Node*, Tensors> replacements;
  return rewrite(function,
                 [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
                   if (node.as<While>() == nullptr) return std::nullopt;
                   for (const Nodes& twins : sets) {
                     if (twins[0] != &node) continue;
                     const std::vector<Tensors> results = run_as_one(twins, renamed(node.inputs));
                     for (int n = 0; n < count(twins); ++n)
                       replacements.emplace(twins[n], results[n]);
                   }
                   const auto found = replacements.find(&node);
                   return found != replacements.end() ? std::optional(found->second) : std::nullopt;
                 });
}

}  // namespace plait
