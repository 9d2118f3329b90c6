#include <utility>

#include "compiler/in_place.h"

namespace plait {
namespace {

bool is_step(const Node& node) { return node.as<Group>() != nullptr || is_host_step(node); }

double estimated_bytes(const Tensor& tensor) {
  double bytes = bit_width(tensor.dtype()) / 8.0;
  for (const Expr& size : shape_of(tensor)) bytes *= estimate(size);
  return bytes;
}

class StepOrderer {
 public:
  StepOrderer(const Function& fused, const std::vector<Donation>& donations,
              const FailingSteps& failing)
      : uses_(fused) {
    for (const Donation& donation : donations) {
      const Tensor& old = fused.inputs[donation.input];
      replaced_[&Node::of(fused.outputs[donation.output])].push_back(old);
      for (const Node* user : uses_.users(old)) {
        const std::optional<Tensor> base = overwritable_base(user->result());
        if (base && same(*base, old)) replaced_[user].push_back(old);
      }
    }
    Tensors outputs = fused.outputs;
    std::ranges::stable_partition(
        outputs, [&](const Tensor& output) { return !replaced_.contains(&Node::of(output)); });
    // The operands of every new state come before the first one, even where they cannot move up.
    Tensors sources;
    for (const Tensor& output : outputs) {
      if (!replaced_.contains(&Node::of(output))) sources.push_back(output);
    }
    for (const Tensor& output : outputs) {
      for (const Tensor& operand : Node::of(output).inputs) {
        if (!replaced_.contains(&Node::of(operand))) sources.push_back(operand);
      }
    }
    plain_ = topological_order(joined(sources, outputs));
    may_yet_fail_ = failing.in(plain_);
    if (const Tensors early = due_before_scatters(fused, donations); !early.empty()) {
      plain_ = topological_order(joined(early, joined(sources, outputs)));
      may_yet_fail_ = failing.in(plain_);
    }
  }

  Nodes order() && {
    for (const Node* node : plain_) {
      if (!is_step(*node)) place(node);
    }
    for (const Node* node : plain_) {
      for (Nodes due{node}; !due.empty();) {
        const Node* next = due.back();
        due.pop_back();
        if (done_.contains(next)) continue;
        place(next);
        add_urgent_neighbours(*next, due);
        if (may_yet_fail_.empty() && !std::exchange(may_overwrite_, true)) add_scalar_steps(due);
      }
    }
    return std::move(order_);
  }

 private:
  /// A scatter into a state is often read again, as a KV cache is, and so cannot wait until last.
  /// The steps that may fail or that read the old state move ahead of it, unless they need it.
  Tensors due_before_scatters(const Function& fused, const std::vector<Donation>& donations) const {
    TensorSet olds;
    for (const Donation& donation : donations) olds.insert(fused.inputs[donation.input]);
    TensorSet overwritten;
    std::unordered_set<const Node*> later;
    for (const Node* node : plain_) {
      const std::optional<Tensor> base = overwritable_base(node->result());
      const bool overwrites = base && olds.contains(*base);
      if (overwrites) overwritten.insert(*base);
      const auto is_later = [&](const Tensor& x) { return later.contains(&Node::of(x)); };
      if (overwrites || replaced_.contains(node) || std::ranges::any_of(node->inputs, is_later))
        later.insert(node);
    }
    if (overwritten.empty()) return {};
    const auto is_overwritten = [&](const Tensor& x) { return overwritten.contains(x); };
    Tensors early;
    for (const Node* node : plain_) {
      const bool is_due =
          may_yet_fail_.contains(node) || std::ranges::any_of(node->inputs, is_overwritten);
      if (is_due && !later.contains(node)) early.push_back(node->result());
    }
    return early;
  }

  void place(const Node* node) {
    order_.push_back(node);
    done_.insert(node);
    may_yet_fail_.erase(node);
  }

  /// New states wait for numbers such as the step's size, which cost nothing to have early.
  void add_scalar_steps(Nodes& due) const {
    const auto is_scalar = [](const TensorType& type) { return element_count(type.shape) == 1; };
    for (const Node* step : plain_) {
      if (std::ranges::all_of(step->types, is_scalar) && is_ready(*step)) due.push_back(step);
    }
  }

  /// The steps that read what `step` made, or that waited for it to read a state.
  void add_urgent_neighbours(const Node& step, Nodes& due) const {
    Tensors shared = step.results();
    for (const Tensor& operand : step.inputs) {
      if (as<Input>(operand) != nullptr && !replaced_.empty()) shared.push_back(operand);
    }
    for (const Tensor& tensor : shared) {
      for (const Node* user : uses_.users(tensor)) {
        if (!done_.contains(user) && is_ready(*user) && shrinks(*user)) due.push_back(user);
      }
    }
  }

  bool is_ready(const Node& step) const {
    const auto is_done = [&](const Tensor& operand) { return done_.contains(&Node::of(operand)); };
    if (!std::ranges::all_of(step.inputs, is_done)) return false;
    const auto replaced = replaced_.find(&step);
    if (replaced == replaced_.end()) return true;
    for (const Tensor& old : replaced->second) {
      for (const Node* reader : uses_.users(old)) {
        if (reader != &step && !done_.contains(reader)) return false;
      }
    }
    return may_yet_fail_.empty();
  }

  /// Whether a step reads at least as much working memory as it takes.
  bool shrinks(const Node& step) const {
    double balance = 0;
    for (const Tensor& operand : step.inputs) {
      if (is_step(Node::of(operand))) balance += estimated_bytes(operand);
    }
    for (const Tensor& result : step.results()) {
      if (!uses_.is_output(result)) balance -= estimated_bytes(result);
    }
    return balance >= 0;
  }

  const Uses uses_;
  /// For each step that makes new states, the old ones.
  std::unordered_map<const Node*, Tensors> replaced_;
  Nodes plain_;
  Nodes order_;
  std::unordered_set<const Node*> done_;
  std::unordered_set<const Node*> may_yet_fail_;
  bool may_overwrite_ = false;
};

/// Moves each kernel that reads a value ahead of the step that could overwrite the value, if the
/// kernel's operands are ready by then. Nothing moves while a symbol is still to be bound.
Nodes with_readers_first(const Function& fused, const Nodes& plain) {
  const Uses uses(fused);
  auto unbound =
      std::ranges::count_if(plain, [](const Node* node) { return node->as<Bind>() != nullptr; });
  Nodes order;
  std::unordered_set<const Node*> done;
  const auto place = [&](const Node* node) {
    if (done.insert(node).second) order.push_back(node);
  };
  const auto is_done = [&](const Tensor& operand) { return done.contains(&Node::of(operand)); };
  for (const Node* node : plain) {
    if (!is_step(*node)) place(node);
  }
  for (const Node* node : plain) {
    for (const Tensor& result : node->results()) {
      const std::optional<Tensor> base = overwritable_base(result);
      if (!base || unbound > 0) continue;
      for (const Node* reader : uses.users(*base)) {
        if (reader != node && !is_host_step(*reader) &&
            std::ranges::all_of(reader->inputs, is_done))
          place(reader);
      }
    }
    place(node);
    unbound -= node->as<Bind>() != nullptr ? 1 : 0;
  }
  return order;
}

/// A kernel that reads only constants, as one that decodes a weight does, waits for its first
/// reader. Otherwise the results of all such kernels might take memory at once.
Nodes with_constant_work_late(const Function& fused, const Nodes& plain,
                              const FailingSteps& failing) {
  std::unordered_set<const Node*> waiting;
  const auto is_constant = [&](const Tensor& x) {
    return as<Constant>(x) != nullptr || waiting.contains(&Node::of(x));
  };
  const TensorSet outputs(fused.outputs.begin(), fused.outputs.end());
  const auto is_output = [&](const Tensor& x) { return outputs.contains(x); };
  const std::unordered_set<const Node*> may_fail = failing.in(plain);
  Nodes order;
  for (const Node* node : plain) {
    if (node->as<Group>() != nullptr && !node->inputs.empty() &&
        std::ranges::all_of(node->inputs, is_constant) && !may_fail.contains(node) &&
        std::ranges::none_of(node->results(), is_output)) {
      waiting.insert(node);
      continue;
    }
    const auto is_placed = [&](const Tensor& x) { return !waiting.contains(&Node::of(x)); };
    for (const Node* needed :
         waiting.empty() ? Nodes() : topological_order(node->inputs, is_placed)) {
      waiting.erase(needed);
      order.push_back(needed);
    }
    order.push_back(node);
  }
  return order;
}

}  // namespace

Nodes order_steps(const Function& fused, std::vector<Donation> donations,
                  const FailingSteps& failing) {
  std::erase_if(donations, [&](const Donation& donation) {
    return donation.is_carried && !is_partial_write(fused, donation);
  });
  const Nodes plain = topological_order(fused.outputs);
  // Effects and the symbols that steps bind rely on the order of the outputs.
  if (std::ranges::any_of(plain, [](const Node* node) { return is_host_step(*node); })) {
    return with_constant_work_late(
        fused, donations.empty() ? plain : with_readers_first(fused, plain), failing);
  }
  return with_constant_work_late(fused, StepOrderer(fused, donations, failing).order(), failing);
}

}  // namespace plait
