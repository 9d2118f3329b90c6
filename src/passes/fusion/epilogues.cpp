#include <set>

#include "graph/primitives.h"
#include "passes/fusion/value_traits.h"

namespace plait {
namespace {

constexpr int epilogue_size_limit = 64;

struct EpilogueFinder {
  /// The contraction and its epilogue, in order.
  Tensors run_from(const Tensor& contraction) const {
    Tensors run;
    size_t closed_length = 0;
    std::set<int> waiting{position.at(&Node::of(contraction))};
    int open_uses = 0;
    while (!waiting.empty() && run.size() < epilogue_size_limit) {
      const Tensor next = order[waiting.extract(waiting.begin()).value()]->result();
      const bool is_elementwise = as<Map>(next) != nullptr;
      if (!run.empty() && (claimed.contains(next) || !(is_elementwise || is_reshape(next)))) break;
      for (const Tensor& operand : Node::of(next).inputs) {
        const auto is_operand = [&](const Tensor& member) { return same(member, operand); };
        if (std::ranges::any_of(run, is_operand)) --open_uses;
      }
      run.push_back(next);
      // A reshape is free for its readers, so it is only worth storing as an output.
      if (open_uses == 0 && (run.size() == 1 || is_elementwise || uses.is_output(next))) {
        closed_length = run.size();
      }
      open_uses += uses.total(next);
      for (const Node* user : uses.users(next)) waiting.insert(position.at(user));
    }
    run.resize(closed_length);
    return run;
  }

  const Nodes& order;
  const Uses& uses;
  std::unordered_map<const Node*, int> position = {};
  TensorSet claimed = {};
};

}  // namespace

TensorMap<Tensors> find_epilogues(const Nodes& order, const Uses& uses) {
  EpilogueFinder finder{order, uses};
  for (const Node* node : order) finder.position.emplace(node, count(finder.position));
  TensorMap<Tensors> epilogues;
  for (const Node* node : order) {
    if (node->as<Contract>() == nullptr) continue;
    const Tensors run = finder.run_from(node->result());
    finder.claimed.insert(run.begin(), run.end());
    epilogues.emplace(run.back(), part(run, 0, count(run) - 1));
  }
  return epilogues;
}

}  // namespace plait
