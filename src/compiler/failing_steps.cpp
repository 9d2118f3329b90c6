#include "base/text.h"
#include "compiler/in_place.h"
#include "graph/printer.h"

namespace plait {
namespace {

/// Whether only maps lead from a lookup to a result of its step, so that it checks every index.
bool is_read_whole(const Node& step, const Node& lookup) {
  const Nodes reached =
      topological_order(step.as<Group>()->body.outputs, [&](const Tensor& tensor) {
        return as<Map>(tensor) == nullptr && &Node::of(tensor) != &lookup;
      });
  return lookup.as<Gather>() != nullptr && contains(reached, &lookup);
}

/// Says how a step finds the positions along one indexed axis of `node`, and what they must be
/// below.
std::string describe_check(const Node& step, const Node& node, int number) {
  const int first_position = count(node.inputs) - count(indexed_axes(node));
  const Tensor& positions = node.inputs[first_position + number];
  std::string words = to_string(shape_of(node.inputs[0])[indexed_axes(node)[number]]);
  for (int n = 0; n < count(step.inputs); ++n) {
    const Node* parameter = &Node::of(step.as<Group>()->body.inputs[n]);
    const Nodes sources = topological_order({positions});
    const auto found = std::ranges::find(sources, parameter);
    if (found == sources.end()) continue;
    words += text(" {}={}.{}", found - sources.begin(), Node::of(step.inputs[n]).serial,
                  Node::result_of(step.inputs[n]));
  }
  return words + print({{}, {positions}}, /*with_origins=*/false);
}

}  // namespace

FailingSteps::FailingSteps(const Function& fused) {
  for (const Node* step : topological_order(fused.outputs)) {
    if (step->as<Group>() == nullptr) continue;
    if (step->as<Group>()->schedule == Schedule::Library) checks_[step].push_back({"library"});
    for (const Node* node : topological_order(step->as<Group>()->body.outputs)) {
      if (node->as<Scatter>() != nullptr && node->as<Scatter>()->is_checked) continue;
      for (int number = 0; number < count(indexed_axes(*node)); ++number) {
        checks_[step].push_back(
            {describe_check(*step, *node, number), is_read_whole(*step, *node)});
      }
    }
  }
}

std::unordered_set<const Node*> FailingSteps::in(const Nodes& order) const {
  std::unordered_set<const Node*> steps;
  std::unordered_set<std::string_view> checked;
  for (const Node* step : order) {
    const auto found = checks_.find(step);
    if (found == checks_.end()) continue;
    for (const Check& check : found->second) {
      if (!checked.contains(check.description)) steps.insert(step);
      if (check.covers_every_index) checked.insert(check.description);
    }
  }
  return steps;
}

}  // namespace plait
