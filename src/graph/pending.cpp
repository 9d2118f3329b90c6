#include "graph/pending.h"

#include <utility>

#include "graph/assumptions.h"

namespace plait {
namespace {

/// A graph is looked at when its estimate passes this, and computed if half of it is real.
constexpr int64_t backlog_limit = 2048;
constexpr int64_t bytes_per_unit = int64_t{32} << 10;

constexpr int64_t small_elements = 4096;

thread_local int allowances = 0;

using Counts = std::unordered_map<const Node*, int64_t>;

int64_t elements_of(const Node& node) { return element_count(node.types[0].shape).offset(); }

/// The nodes that more refers to than the graph itself and `requested`.
std::unordered_set<const Node*> held_outside(const Nodes& order, const Tensors& requested) {
  Counts inside;
  for (const Tensor& tensor : requested) ++inside[&Node::of(tensor)];
  const Counts about_to_settle = inside;
  for (const Node* node : order) {
    for (const Tensor& operand : node->inputs) ++inside[&Node::of(operand)];
  }
  std::unordered_set<const Node*> held;
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    if ((*node)->weak_from_this().use_count() > inside[*node]) held.insert(*node);
    // A view that is about to be computed will not need its source.
    if (held.contains(*node) && (*node)->as<Reindex>() != nullptr &&
        !about_to_settle.contains(*node)) {
      held.insert(&Node::of((*node)->inputs[0]));
    }
  }
  return held;
}

/// For each node, the most elements of any value behind it that is in memory or must pass through.
Counts largest_sources(const Nodes& order) {
  Counts largest;
  for (const Node* node : order) {
    const bool is_fusable = node->as<Map>() != nullptr || node->as<Reindex>() != nullptr ||
                            node->as<Iota>() != nullptr || node->as<Gather>() != nullptr;
    int64_t elements = is_fusable ? 1 : elements_of(*node);
    for (const Tensor& operand : node->inputs) {
      elements = std::max(elements, largest[&Node::of(operand)]);
    }
    largest[node] = elements;
  }
  return largest;
}

/// An outer product on its way to a sum may not even fit in memory.
bool is_expansion(const Node& node, const Counts& largest) {
  return elements_of(node) > std::max(largest.at(&node), small_elements);
}

bool is_stored_form(const Node& node) {
  return !node.inputs.empty() && node.as<Reindex>() == nullptr && !node.is_traced;
}

/// Estimates go stale as parts of a graph are computed. They count shared nodes many times, and
/// arrays that are in use anyway.
void measure_backlog(const Nodes& order, const Tensor& tensor) {
  const auto held = held_outside(order, {tensor});
  int64_t total = 0;
  for (const Node* node : order) {
    if (node->as<Constant>() == nullptr) {
      node->backlog = ++total;
    } else if (!held.contains(node)) {
      total += node->backlog;
    }
  }
}

}  // namespace

std::unique_lock<std::recursive_mutex> hold_all_still() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

std::unique_lock<std::recursive_mutex> hold_still(const Tensor& tensor) {
  return Node::of(tensor).is_traced ? std::unique_lock<std::recursive_mutex>() : hold_all_still();
}

Nodes worth_keeping(const Nodes& order, const Tensors& requested) {
  const auto held = held_outside(order, requested);
  const Counts largest = largest_sources(order);
  Nodes kept;
  for (const Node* node : order) {
    if (!held.contains(node) || !is_stored_form(*node)) continue;
    if (!is_expansion(*node, largest)) kept.push_back(node);
  }
  return kept;
}

void settle(const Node& node, Tensors values) {
  // Released after the lock, since that may free a user's memory by way of their code.
  Tensors behind;
  const auto lock = hold_all_still();
  if (node.is_computed) return;
  node.values = std::move(values);
  node.is_computed.store(true, std::memory_order_release);
  behind = std::exchange(node.inputs, {});
}

int64_t backlog_of(const Array& array) {
  return static_cast<int64_t>(array.bytes().size()) / bytes_per_unit;
}

void limit_backlog(const Tensor& tensor) {
  const Node& node = Node::of(tensor);
  if (node.backlog < backlog_limit || !is_stored_form(node)) return;
  if (allowances > 0 || Assumptions::is_active()) return;
  {
    const auto lock = hold_all_still();
    const Nodes order = topological_order({tensor});
    measure_backlog(order, tensor);
    const int64_t tolerated =
        is_expansion(node, largest_sources(order)) ? 4 * backlog_limit : backlog_limit / 2;
    if (node.backlog < tolerated) {
      // The next look comes only after as many nodes again.
      node.backlog = std::min(node.backlog.load(), backlog_limit / 2);
      return;
    }
  }
  eval({tensor});
}

BacklogAllowed::BacklogAllowed() { ++allowances; }
BacklogAllowed::~BacklogAllowed() { --allowances; }

}  // namespace plait
