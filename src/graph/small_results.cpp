#include "graph/assumptions.h"
#include "graph/pending.h"

namespace plait {
namespace {

class SmallResults {
 public:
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

int64_t add_to_backlog(const Array& array) {
  const int64_t backlog = std::ssize(array.bytes()) / bytes_per_unit;
  if (backlog > 0) small_results.note_array(backlog);
  return backlog;
}

void note_small_result(const Node& node) { small_results.note(node); }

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
  if (!NoAutoEvalScope::is_active() && !Assumptions::is_active())
    small_results.compute_if_pinning();
}

}  // namespace plait
