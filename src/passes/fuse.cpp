#include "graph/primitives.h"
#include "passes/passes.h"
#include "passes/storage.h"

namespace plait {
namespace {

Tensor copy_of(const Tensor& tensor) {
  const OriginScope scope(Node::of(tensor).origin);
  return Node::make(Reindex{identity_indices(shape_of(tensor))}, {tensor}, {type_of(tensor)})[0];
}

/// Gives memory to the immediate operands of nodes that can read nothing else.
std::optional<Tensors> with_stored_operands(const Node& node, const Renaming& renamed) {
  if (!reads_memory_only(node)) return std::nullopt;
  return node.with_inputs(map_each(renamed(node.inputs), [&](const Tensor& operand) {
    const bool is_buffer = is_host_step(node) && as<Constant>(operand) != nullptr;
    return is_immediate(operand) && !is_buffer ? copy_of(operand) : operand;
  }));
}

/// Outputs own their memory, so an input, a constant or a repeat is copied. So is a view that
/// others read too, since they can do without the stored form.
Function with_own_outputs(Function function) {
  const Uses uses(function);
  TensorSet seen;
  for (Tensor& output : function.outputs) {
    const Node& node = Node::of(output);
    const bool is_shared_view = as_view(output) != nullptr && uses.total(output) > 1;
    if (seen.insert(output).second && !node.inputs.empty() && !is_shared_view) continue;
    output = copy_of(output);
  }
  return function;
}

/// Copies a kernel's operations into a Group. `stored` maps each value in memory so far to what
/// stands for it in the fused graph.
Tensors extract_group(const KernelOutline& kernel, const TensorMap<Tensor>& stored) {
  const auto is_argument = [&](const Tensor& tensor) {
    return stored.contains(tensor) || (Node::of(tensor).inputs.empty() && !is_immediate(tensor));
  };
  if (const Node& node = Node::of(kernel.results[0]); is_host_step(node)) {
    return node.with_inputs(map_each(node.inputs, [&](const Tensor& operand) {
      return stored.contains(operand) ? stored.at(operand) : operand;
    }));
  }
  Tensors arguments;
  Function body;
  TensorSet seen;
  Renaming inside;
  for (const Node* node : topological_order(kernel.results, is_argument)) {
    for (const Tensor& operand : node->inputs) {
      if (!is_argument(operand) || !seen.insert(operand).second) continue;
      arguments.push_back(stored.contains(operand) ? stored.at(operand) : operand);
      body.inputs.push_back(input("", type_of(operand)));
      inside.set({operand}, {body.inputs.back()});
    }
    inside.set(node->results(), node->with_inputs(inside(node->inputs)));
  }
  body.outputs = inside(kernel.results);
  return Node::make(Group{kernel.schedule, std::move(body),
                          kernel.row_axes.value_or(std::vector<int>()), kernel.reasons},
                    std::move(arguments), map_each(kernel.results, type_of));
}

}  // namespace

Function fuse(const Function& function) {
  const Function source = with_own_outputs(rewrite(function, with_stored_operands));
  TensorMap<Tensor> stored;
  for (const KernelOutline& kernel : choose_storage(source)) {
    const Tensors results = extract_group(kernel, stored);
    for (int n = 0; n < count(results); ++n) stored.emplace(kernel.results[n], results[n]);
  }
  return {source.inputs,
          map_each(source.outputs, [&](const Tensor& output) { return stored.at(output); })};
}

}  // namespace plait
