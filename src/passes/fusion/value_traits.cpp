#include "passes/fusion/value_traits.h"

#include <set>

#include "graph/primitives.h"
#include "graph/rows.h"
#include "passes/fusion/fusion_planner.h"

namespace plait {
namespace {

constexpr int free_size_limit = 12;
constexpr int lineage_size_limit = 32;

bool lacks_an_axis(const Node& view) {
  const auto is_unused = [&](int axis) { return !uses_index(view.as<Reindex>()->indices, axis); };
  return std::ranges::any_of(varying_axes(view.types[0].shape), is_unused);
}

/// Overlapping windows: two axes of the view move along one of the source by the same steps.
bool slides(const Node& view) {
  const Expr elements = element_count(view.types[0].shape);
  const Expr stored = element_count(shape_of(view.inputs[0]));
  if (is_nonnegative(stored * 2 - elements)) return false;
  return std::ranges::any_of(view.as<Reindex>()->indices, [](const Expr& index) {
    return std::ranges::count_if(index.terms(), [](const Term& term) {
             return term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::Index;
           }) > 1;
  });
}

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

bool repeats_elements(const Node& view) {
  if (lacks_an_axis(view)) return true;
  const Expr surplus = element_count(view.types[0].shape) - element_count(shape_of(view.inputs[0]));
  return view.inputs.size() == 1 && surplus != 0 && (is_nonnegative(surplus) || slides(view));
}

ValueTraits::ValueTraits(const Nodes& order) {
  for (const Node* node : order) {
    note_size(*node);
    if (expands(*node)) {
      expanded_.insert(node->result());
    } else if (node->as<Map>() != nullptr) {
      note_lineage(*node);
    }
  }
}

std::optional<Tensor> ValueTraits::sole_source(const Tensor& tensor) const {
  const auto found = lineages_.find(tensor);
  return found == lineages_.end() ? std::nullopt : std::optional(found->second.source);
}

void ValueTraits::note_size(const Node& node) {
  const Tensor tensor = node.result();
  const auto* elementwise = node.as<Map>();
  const bool is_view = as_view(tensor) != nullptr;
  if (node.as<Reduce>() != nullptr) per_row_.insert(tensor);
  if (is_immediate(tensor)) free_size_[tensor] = 0;
  if (elementwise == nullptr && !is_view) return;
  const Expr elements = element_count(shape_of(tensor));
  int size = 1;
  for (const Tensor& operand : node.inputs) {
    size += is_free(operand) ? free_size_[operand] : free_size_limit;
    if (is_per_row(operand) && element_count(shape_of(operand)) == elements) {
      per_row_.insert(tensor);
    }
  }
  if (size <= free_size_limit && (is_view || elements == 1 || !is_costly(elementwise->op))) {
    free_size_[tensor] = size;
  }
}

bool ValueTraits::expands(const Node& node) const {
  if (element_count(node.types[0].shape) == 1) return false;
  if (node.as<Iota>() != nullptr) return true;
  if (node.as<Reindex>() != nullptr) {
    return is_expanded(node.inputs[0]) || lacks_an_axis(node) || slides(node);
  }
  return node.as<Map>() != nullptr && std::ranges::all_of(node.inputs, [&](const Tensor& operand) {
           return is_expanded(operand);
         });
}

void ValueTraits::note_lineage(const Node& node) {
  std::optional<Tensor> source;
  int size = 1;
  for (const Tensor& operand : node.inputs) {
    if (is_expanded(operand) || is_free(operand)) continue;
    const auto known = lineages_.find(operand);
    const Lineage lineage = known == lineages_.end() ? Lineage{operand} : known->second;
    if (source && !same(*source, lineage.source)) return;
    source = lineage.source;
    size += lineage.size;
  }
  if (source && size <= lineage_size_limit) lineages_[node.result()] = {*source, size};
}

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
