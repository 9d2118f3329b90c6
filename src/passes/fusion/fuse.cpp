#include "graph/primitives.h"
#include "passes/fusion/fusion_planner.h"
#include "passes/fusion/in_place_concats.h"
#include "passes/passes.h"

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
  return Node::make(
      Group{kernel.schedule, std::move(body), kernel.row_axes.value_or(std::vector<int>()),
            kernel.reasons, kernel.unrolling},
      std::move(arguments), map_each(kernel.results, type_of));
}

/// Makes in-place concatenations, whose pieces must each have memory of their own to give up.
class InPlaceConcatenator {
 public:
  InPlaceConcatenator(const Function& function, const TensorSet& caches)
      : uses_(function), caches_(caches) {}

  /// Takes every kernel, in order, after `concatenate` if it is an in-place concat.
  void note(const KernelOutline& kernel) {
    for (const Tensor& result : kernel.results) first_writes_.emplace(result, segments_.current());
    segments_.note(Node::of(kernel.results[0]));
  }

  Tensor concatenate(const KernelOutline& outline, const TensorMap<Tensor>& stored) {
    const Tensor& whole = outline.results[0];
    const OriginScope scope(Node::of(whole).origin);
    const int first_segment = segments_.first_to_know_layout(Node::of(whole));
    int& first_write = first_writes_[whole] = segments_.current();
    Tensors arguments;
    for (const Tensor& piece : Node::of(whole).inputs) {
      if (arguments.empty() && caches_.contains(whole)) {
        arguments.push_back(piece);
      } else if (stored.contains(piece) && first_writes_.at(piece) >= first_segment &&
                 can_move(piece)) {
        arguments.push_back(stored.at(piece));
        first_write = std::min(first_write, first_writes_.at(piece));
      } else {
        const KernelOutline copy{
            Schedule::Rows, {copy_of(piece)}, {"it is written into a concatenation"}, {}};
        arguments.push_back(extract_group(copy, stored)[0]);
      }
    }
    const Function body = trace_like(
        arguments, [&](const Tensors& pieces) { return Node::of(whole).with_inputs(pieces); });
    return Node::make(Group{Schedule::InPlaceConcat, body, {}, outline.reasons}, arguments,
                      {type_of(whole)})[0];
  }

 private:
  bool can_move(const Tensor& piece) {
    const auto needs_row_major = [](const Node* node) { return reads_memory_only(*node); };
    return !uses_.is_output(piece) && !needs_row_major(&Node::of(piece)) &&
           as<Scatter>(piece) == nullptr && as<While>(piece) == nullptr &&
           std::ranges::none_of(uses_.users(piece), needs_row_major) && moved_.insert(piece).second;
  }

  const Uses uses_;
  const TensorSet& caches_;
  TensorSet moved_;
  Segments segments_;
  /// For each stored value, the segment in which some part of it is first written.
  TensorMap<int> first_writes_;
};

}  // namespace

Function fuse(const Function& function, const Claims& claims, const std::vector<int>& caches) {
  const Function source = with_own_outputs(rewrite(function, with_stored_operands));
  TensorSet kv_caches;
  for (const int output : caches) kv_caches.insert(source.outputs[output]);
  InPlaceConcatenator concatenator(source, kv_caches);
  TensorMap<Tensor> stored;
  for (const KernelOutline& kernel : plan_fusion(source, claims, kv_caches)) {
    const Tensors results = kernel.schedule == Schedule::InPlaceConcat
                                ? Tensors{concatenator.concatenate(kernel, stored)}
                                : extract_group(kernel, stored);
    for (int n = 0; n < count(results); ++n) stored.emplace(kernel.results[n], results[n]);
    concatenator.note(kernel);
  }
  return {source.inputs,
          map_each(source.outputs, [&](const Tensor& output) { return stored.at(output); })};
}

}  // namespace plait
