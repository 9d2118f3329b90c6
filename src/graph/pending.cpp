#include "graph/pending.h"

#include <utility>

#include "graph/assumptions.h"
#include "graph/primitives.h"
#include "plait/variable.h"

namespace plait {
namespace {

thread_local bool is_auto_eval_off = false;

/// A node's backlog estimates what it costs to leave it uncomputed. Each node behind it counts 1,
/// and so does each `bytes_per_unit` of the arrays that it keeps alive. A graph is measured when
/// its estimate passes `backlog_limit`, and is computed if half of that is real.
constexpr int64_t backlog_limit = 2048;
constexpr int64_t bytes_per_unit = int64_t{32} << 10;

/// A result with at most this many elements is always cheap to store.
constexpr int64_t small_elements = 4096;

int64_t result_elements(const Node& node) { return element_count(node.types[0].shape).offset(); }

using Counts = std::unordered_map<const Node*, int64_t>;

/// Finds the nodes of `order`, the graph behind `requested`, that something outside it refers to.
std::unordered_set<const Node*> held_outside(const Nodes& order, const Tensors& requested) {
  Counts inside;
  for (const Tensor& tensor : requested) ++inside[&Node::of(tensor)];
  const Counts about_to_be_evaluated = inside;
  for (const Node* node : order) {
    for (const Tensor& operand : node->inputs) ++inside[&Node::of(operand)];
  }
  std::unordered_set<const Node*> held;
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    if ((*node)->weak_from_this().use_count() > inside[*node]) held.insert(*node);
    // A view that is about to be computed will not need its source.
    if (held.contains(*node) && (*node)->as<Reindex>() != nullptr &&
        !about_to_be_evaluated.contains(*node)) {
      held.insert(&Node::of((*node)->inputs[0]));
    }
  }
  return held;
}

/// Whether `node` is work that could be computed early and stored, which a view never is.
bool is_stored_form(const Node& node) {
  return !node.inputs.empty() && node.as<Reindex>() == nullptr && !node.is_traced;
}

/// Finds, for each node, the most elements of any value behind it that is in memory or must pass
/// through.
Counts largest_sources(const Nodes& order) {
  Counts largest;
  for (const Node* node : order) {
    const bool is_fusable = node->as<Map>() != nullptr || node->as<Reindex>() != nullptr ||
                            node->as<Iota>() != nullptr || node->as<Gather>() != nullptr;
    int64_t elements = is_fusable ? 1 : result_elements(*node);
    for (const Tensor& operand : node->inputs) {
      elements = std::max(elements, largest[&Node::of(operand)]);
    }
    largest[node] = elements;
  }
  return largest;
}

/// An outer product on its way to a sum may not even fit in memory.
bool is_expansion(const Node& node, const Counts& largest) {
  return result_elements(node) > std::max(largest.at(&node), small_elements);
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

class SmallResults {
 public:
  /// Keeps track of `node` if its result is small beside its backlog.
  void note(const Node& node) {
    constexpr int64_t least_backlog = 4;
    constexpr int64_t shrinkage = 16;
    const int64_t backlog = node.backlog;
    if (backlog < least_backlog || result_elements(node) > small_elements ||
        result_elements(node) * shrinkage > backlog * bytes_per_unit) {
      return;
    }
    // Dropping the spent ones only when the list has doubled keeps the cost of each note constant.
    if (nodes_.size() == nodes_.capacity()) {
      std::erase_if(nodes_, [](const auto& weak) { return pending(weak) == nullptr; });
      nodes_.reserve(2 * nodes_.size());
    }
    nodes_.push_back(node.weak_from_this());
  }

  /// The graphs are measured once for each half limit of new arrays.
  void note_array(int64_t backlog) { fresh_backlog_ += backlog; }

  void compute_if_pinning() {
    if (fresh_backlog_ < backlog_limit / 2) return;
    fresh_backlog_ = 0;
    for (const Tensor& result : find_pinning()) {
      try {
        eval({result});
      } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch)
        // The error belongs to whoever reads the result, and reading it will raise it again.
      }
    }
  }

 private:
  static std::shared_ptr<const Node> pending(const std::weak_ptr<const Node>& weak) {
    std::shared_ptr<const Node> node = weak.lock();
    return node && !node->is_computed ? node : nullptr;
  }

  /// Finds the results that the user holds and that read arrays which nobody else does, if those
  /// are many.
  Tensors find_pinning() const {
    Tensors results;
    const auto lock = lock_graph();
    for (const auto& weak : nodes_) {
      if (const auto node = pending(weak)) results.push_back(node->result());
    }
    const Nodes order = topological_order(results);
    const auto held = held_outside(order, results);
    std::unordered_set<const Node*> readers_of_pinned;
    int64_t total = 0;
    for (const Node* node : order) {
      const auto reads_pinned = [&](const Tensor& x) {
        return readers_of_pinned.contains(&Node::of(x));
      };
      const bool is_pinned = node->as<Constant>() != nullptr && !held.contains(node);
      total += is_pinned ? node->backlog.load() : 0;
      if ((is_pinned && node->backlog > 0) || std::ranges::any_of(node->inputs, reads_pinned))
        readers_of_pinned.insert(node);
    }
    if (total < backlog_limit / 4) return {};
    Tensors pinning;
    std::ranges::copy_if(results, std::back_inserter(pinning), [&](const Tensor& result) {
      return readers_of_pinned.contains(&Node::of(result)) && held.contains(&Node::of(result));
    });
    return pinning;
  }

  std::vector<std::weak_ptr<const Node>> nodes_;
  int64_t fresh_backlog_ = 0;
};

thread_local SmallResults small_results;

}  // namespace

std::optional<GraphLock> lock_graph(const Tensor& tensor) {
  if (Node::of(tensor).is_traced) return std::nullopt;
  return std::optional<GraphLock>(std::in_place);
}

bool reads_borrowed_memory(const Tensor& tensor) {
  const Node& node = Node::of(tensor);
  const auto* stored = node.as<Constant>();
  return stored != nullptr ? stored->weight->is_borrowed : node.reads_borrowed;
}

Tensor unborrowed(const Tensor& tensor) {
  if (tensor.is_traced() || !reads_borrowed_memory(tensor)) return tensor;
  eval({tensor});
  if (!reads_borrowed_memory(tensor)) return tensor;
  // A choice between two equal operands is an operation, and the outputs of those own their memory.
  const Tensor always =
      reindex(constant(Scalar::from_integer(1, DType::Bool)), shape_of(tensor), {});
  Tensor copy = Node::make(Map{MapOp::Select}, {always, tensor, tensor}, {type_of(tensor)})[0];
  eval({copy});
  return copy;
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

void set_evaluated(const Node& node, Tensors values) {
  // The operands are released after the lock, since that may free a user's memory by way of their
  // code.
  Tensors behind;
  const auto lock = lock_graph();
  if (node.is_computed) return;
  node.values = std::move(values);
  node.is_computed.store(true, std::memory_order_release);
  behind = std::exchange(node.inputs, {});
}

void limit_backlog(const Tensor& tensor) {
  const Node& node = Node::of(tensor);
  if (!is_stored_form(node) || Assumptions::is_active()) return;
  compute_small_results();
  small_results.note(node);
  if (node.backlog < backlog_limit || is_auto_eval_off) return;
  {
    const auto lock = lock_graph();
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

NoAutoEvalScope::NoAutoEvalScope() : ScopedValue(is_auto_eval_off, true) {}

int64_t add_to_backlog(const Array& array) {
  const int64_t backlog = std::ssize(array.bytes()) / bytes_per_unit;
  if (backlog > 0) small_results.note_array(backlog);
  return backlog;
}

void note_small_results(const Tensors& results) {
  for (Tensor result : results) {
    if (result.is_traced()) continue;
    const auto lock = lock_graph();
    // A view is never computed early, so what it shows stands for it.
    while (as<Reindex>(result) != nullptr && !Node::of(result).inputs.empty()) {
      result = Tensor(Node::of(result).inputs[0]);
    }
    if (is_stored_form(Node::of(result))) small_results.note(Node::of(result));
  }
}

void compute_small_results() {
  if (!is_auto_eval_off && !Assumptions::is_active()) small_results.compute_if_pinning();
}

}  // namespace plait
