#include "passes/fusion/in_place_concats.h"

#include "passes/fusion/fusion_planner.h"

namespace plait {

bool is_worth_concatenating_in_place(const Node& node) {
  // Each piece takes a launch, and one with short lines would share cache lines with the others.
  constexpr int64_t fewest_elements = 1024;
  constexpr int64_t shortest_line = 8;
  const auto* concat = node.as<Concat>();
  if (concat == nullptr) return false;
  const auto is_large = [&](const Tensor& piece) {
    const Shape& shape = shape_of(piece);
    return element_count(shape).bounds().high >= fewest_elements &&
           element_count(part(shape, concat->axis)).bounds().high >= shortest_line;
  };
  const auto is_computed = [](const Tensor& piece) {
    return !Node::of(piece).inputs.empty() && as<Reindex>(piece) == nullptr;
  };
  return std::ranges::all_of(node.inputs, is_large) &&
         std::ranges::any_of(node.inputs, is_computed);
}

void Segments::note(const Node& node) {
  if (const auto* bind = node.as<Bind>()) first_segments_[bind->symbol] = ++current_;
}

int Segments::first_to_know_layout(const Node& concat) const {
  int segment = 0;
  const auto note_symbol = [&](const Atom& atom) {
    const auto found = first_segments_.find(atom.id);
    if (found != first_segments_.end()) segment = std::max(segment, found->second);
  };
  for (const Tensor& piece : concat.inputs) {
    for (const Expr& size : shape_of(piece)) for_each_variable(size, note_symbol);
  }
  return segment;
}

std::vector<int> find_kv_caches(const Function& function) {
  Segments segments;
  for (const Node* node : topological_order(function.outputs)) segments.note(*node);
  const Uses uses(function);
  const auto may_have_gaps = [&](const Tensor& tensor) {
    return std::ranges::none_of(uses.users(tensor),
                                [](const Node* user) { return reads_memory_only(*user); });
  };
  std::vector<int> caches;
  TensorSet seen;
  for (int position = 0; position < count(function.outputs); ++position) {
    const Tensor& present = function.outputs[position];
    const auto* concat = as<Concat>(present);
    if (concat == nullptr || segments.first_to_know_layout(Node::of(present)) > 0) continue;
    const Tensor& past = input_of(present);
    const auto is_open = [&](const Tensor& x) { return !shape_of(x)[concat->axis].constant(); };
    if (as<Input>(past) != nullptr && is_open(past) && is_open(present) && may_have_gaps(past) &&
        may_have_gaps(present) && seen.insert(past).second) {
      caches.push_back(position);
    }
  }
  return caches;
}

bool is_in_place_concat(const Node& node) {
  return node.as<Group>() != nullptr && node.as<Group>()->schedule == Schedule::InPlaceConcat;
}

int concat_axis(const Node& step) { return as<Concat>(step.as<Group>()->body.outputs[0])->axis; }

bool is_kv_cache(const Node& node) {
  return is_in_place_concat(node) && as<Input>(node.inputs[0]) != nullptr;
}

}  // namespace plait
