#include "graph/primitives.h"
#include "graph/traversal.h"
#include "passes/passes.h"

namespace plait {
namespace {

Tensors interpreted(const Function& body, const Tensors& operands, const std::string& reason) {
  return Node::make(
      Group{Schedule::Interpreted, body, {}, std::vector(body.outputs.size(), reason)}, operands,
      map_each(body.outputs, type_of));
}

}  // namespace

Function divide_at_host_steps(const Function& function) {
  if (function.outputs.empty()) return function;
  if (std::ranges::none_of(topological_order(function.outputs),
                           [](const Node* node) { return is_host_step(*node); })) {
    return {function.inputs, interpreted(function, function.inputs, "it is an output")};
  }
  Function divided =
      rewrite(function, [](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (is_host_step(node) || node.as<Input>() != nullptr || node.as<Constant>() != nullptr) {
          return std::nullopt;
        }
        const auto alone = [&](const Tensors& operands) { return node.with_inputs(operands); };
        return interpreted(trace_like(node.inputs, alone), renamed(node.inputs),
                           "each node is a step");
      });
  for (Tensor& output : divided.outputs) {
    const Function copy = trace({type_of(output)}, std::identity());
    output = interpreted(copy, {output}, "it is an output")[0];
  }
  return divided;
}

}  // namespace plait
