#include "compiler/planner.h"

#include "base/text.h"
#include "graph/primitives.h"
#include "graph/printer.h"
#include "graph/traversal.h"
#include "passes/layouts.h"

namespace plait {
namespace {

/// "contract, add x2, erf": the operations that do work, in order of first appearance.
std::string summarize(const Nodes& nodes) {
  std::vector<std::pair<std::string, int>> counts;
  for (const Node* node : nodes) {
    if (node->inputs.empty() || node->as<Reindex>() != nullptr) continue;
    const std::string name = operation_name(*node);
    auto entry = std::ranges::find(counts, name, &std::pair<std::string, int>::first);
    if (entry == counts.end()) entry = counts.emplace(counts.end(), name, 0);
    ++entry->second;
  }
  if (counts.empty()) return "copy";
  return join(map_each(counts, [](const auto& entry) {
    return entry.second == 1 ? entry.first : text("{} x{}", entry.first, entry.second);
  }));
}

std::vector<std::string> origins_of(const Nodes& nodes) {
  std::vector<std::string> origins;
  std::unordered_set<std::string_view> seen{""};
  for (const Node* node : nodes) {
    if (!node->inputs.empty() && seen.insert(node->origin).second) origins.push_back(node->origin);
  }
  return origins;
}

class Planner {
 public:
  explicit Planner(const Function& fused) : layouts_(fused) {
    for (int n = 0; n < count(fused.inputs); ++n) {
      add_buffer(fused.inputs[n], PlanBuffer::Role::Input, n);
    }
    for (int n = 0; n < count(fused.outputs); ++n) {
      draft_.plan.outputs.push_back(add_buffer(fused.outputs[n], PlanBuffer::Role::Output, n));
    }
    for (const Node* node : topological_order(fused.outputs)) {
      if (node->as<Group>() != nullptr) add_step(*node);
      if (node->as<Constant>() == nullptr) continue;
      add_buffer(node->result(), PlanBuffer::Role::Constant, count(draft_.constants));
      draft_.constants.push_back(array_of(node->result()));
    }
  }

  Draft finish() && { return std::move(draft_); }

 private:
  /// Or finds the one that the tensor has.
  int add_buffer(const Tensor& tensor, PlanBuffer::Role role, int position) {
    const auto [entry, is_new] = buffers_.emplace(tensor, count(draft_.plan.buffers));
    if (is_new) draft_.plan.buffers.push_back({role, position, type_of(tensor)});
    return entry->second;
  }

  void add_step(const Node& node) {
    const Group& group = *node.as<Group>();
    const Nodes inside = topological_order(group.body.outputs);
    Step step{{}, {}, {}, {}, summarize(inside), origins_of(inside)};
    kernel::Request request{group, {}, {}};
    for (const Tensor& operand : node.inputs) step.reads.push_back(buffers_.at(operand));
    for (int n = 0; n < count(node.types); ++n) {
      step.writes.push_back(add_buffer(node.result(n), PlanBuffer::Role::Temporary, 0));
      draft_.plan.buffers[step.writes.back()].reason = group.reasons[n];
    }
    for (const Tensor& stored : joined(node.inputs, node.results())) {
      request.strides.push_back(layouts_.strides(stored));
    }
    for (const Node* member : inside) {
      const auto* gather = member->as<Gather>();
      if (gather == nullptr) continue;
      request.first_checks.emplace(member, count(step.checks));
      for (const int axis : gather->axes) {
        step.checks.push_back({shape_of(member->inputs[0])[axis], member->origin});
      }
    }
    draft_.plan.steps.push_back(std::move(step));
    draft_.requests.push_back(std::move(request));
  }

  const Layouts layouts_;
  TensorMap<int> buffers_;
  Draft draft_;
};

}  // namespace

Draft draft_plan(const Function& fused) { return Planner(fused).finish(); }

}  // namespace plait
