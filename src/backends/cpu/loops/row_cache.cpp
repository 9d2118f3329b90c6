#include <bit>

#include "backends/cpu/schedules.h"

namespace plait::cpu {
namespace {

/// The cost, in loads and simple operations, from which a value is worth keeping.
constexpr int worth_keeping = 4;

/// For each value, a bit for each sweep that reaches it through maps alone, and so at the sweep's
/// own position. The last sweep is the one that stores the results. Fusion allows a kernel far
/// fewer sweeps than there are bits.
TensorMap<unsigned> find_sweeps(const Function& body, const Nodes& order, const Nodes& reductions) {
  TensorMap<unsigned> sweeps;
  for (int n = 0; n < count(reductions); ++n) sweeps[reductions[n]->inputs[0]] |= 1U << n;
  for (const Tensor& result : body.outputs) sweeps[result] |= 1U << count(reductions);
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    if ((*node)->as<Map>() == nullptr) continue;
    const unsigned reaching = sweeps[(*node)->result()];
    for (const Tensor& operand : (*node)->inputs) sweeps[operand] |= reaching;
  }
  return sweeps;
}

int own_cost(const Node& node) {
  if (const auto* map = node.as<Map>()) return is_costly(map->op) ? worth_keeping : 1;
  return node.as<Gather>() != nullptr || node.as<Concat>() != nullptr ? worth_keeping : 0;
}

}  // namespace

std::vector<Tensors> choose_kept_values(const Function& body, const Nodes& reductions) {
  const Nodes order = topological_order(body.outputs);
  const Uses uses(body);
  TensorMap<unsigned> sweeps = find_sweeps(body, order, reductions);
  TensorMap<int> costs;
  std::vector<Tensors> kept(reductions.size());
  for (const Node* node : order) {
    const Tensor tensor = node->result();
    int cost = own_cost(*node);
    if (node->as<Map>() != nullptr) {
      for (const Tensor& operand : node->inputs) cost += costs[operand];
    }
    const unsigned reaching = sweeps[tensor];
    const bool is_last_shared = std::ranges::any_of(
        uses.users(tensor), [&](const Node* user) { return sweeps[user->result()] != reaching; });
    if (std::popcount(reaching) > 1 && is_last_shared && cost >= worth_keeping) {
      kept[std::countr_zero(reaching)].push_back(tensor);
      cost = 0;
    }
    costs[tensor] = std::min(cost, worth_keeping);
  }
  return kept;
}

}  // namespace plait::cpu
