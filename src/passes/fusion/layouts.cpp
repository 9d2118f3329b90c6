#include "passes/fusion/layouts.h"

#include "base/text.h"
#include "ops/attention/attention.h"
#include "passes/fusion/fusion_planner.h"
#include "passes/fusion/in_place_concats.h"

namespace plait {
namespace {

/// The source's axes, sorted by the outermost axis of the view that moves along each. The last axis
/// stays, because the writer's vectors run along it.
std::vector<int> reading_order(const Reindex& view) {
  const std::vector<int> movers = map_each(view.indices, [](const Expr& index) {
    int outermost = -1;
    for_each_variable(index, [&](const Atom& atom) {
      if (atom.kind == Atom::Kind::Index && (outermost < 0 || atom.id < outermost)) {
        outermost = atom.id;
      }
    });
    return outermost;
  });
  std::vector<int> order = sequence(0, count(movers));
  if (!order.empty()) {
    std::stable_sort(order.begin(), order.end() - 1,
                     [&](int left, int right) { return movers[left] < movers[right]; });
  }
  return order;
}

/// What stands for `stored` in the body of a group that reads it.
Tensor parameter_for(const Node& reader, const Tensor& stored) {
  return reader.as<Group>()->body.inputs[position_among(reader.inputs, stored).value()];
}

/// The order of the one view through which a group reads `stored`, if that is all it does with it.
std::optional<std::vector<int>> order_of_reader(const Tensor& stored, const Node& reader) {
  const Uses uses(reader.as<Group>()->body);
  const Nodes& users = uses.users(parameter_for(reader, stored));
  const Reindex* view = users.size() == 1 ? as_view(users[0]->result()) : nullptr;
  return view != nullptr ? std::optional(reading_order(*view)) : std::nullopt;
}

/// The axis of `stored` along which an attention's queries go, if it reads it as a mask or a bias.
std::optional<int> query_axis(const Node& reader, const Tensor& stored) {
  const Group& group = *reader.as<Group>();
  if (group.schedule != Schedule::Attention) return std::nullopt;
  const Tensor inside = parameter_for(reader, stored);
  const Tensors& operands = Node::of(group.body.outputs[0]).inputs;
  const int queries = rank_of(operands[0]) - 2;
  const bool is_backward =
      as_composite(group.body.outputs[0], ops::attention_backward_name) != nullptr;
  const int first_extra = is_backward ? ops::first_backward_extra : ops::first_extra;
  std::optional<int> found;
  topological_order(part(operands, first_extra), [&](const Tensor& tensor) {
    if (same(tensor, inside)) found = queries;
    if (const Reindex* view = as_view(tensor); view != nullptr && same(input_of(tensor), inside)) {
      const auto axis =
          std::ranges::find(view->indices, Expr::index(queries, shape_of(tensor)[queries]));
      if (axis != view->indices.end() && *axis != 0) found = axis - view->indices.begin();
    }
    return as<Map>(tensor) == nullptr;
  });
  return found;
}

/// Attention has a query in each lane, so it reads its masks down their columns.
std::optional<std::vector<int>> mask_order(const Tensor& stored, const Nodes& readers) {
  const std::optional<int> axis = query_axis(*readers[0], stored);
  const auto agrees = [&](const Node* reader) { return query_axis(*reader, stored) == axis; };
  if (!axis || !std::ranges::all_of(readers, agrees)) return std::nullopt;
  std::vector<int> order = sequence(0, rank_of(stored));
  std::rotate(order.begin() + *axis, order.begin() + *axis + 1, order.end());
  return order;
}

std::optional<std::vector<int>> choose_order(const Group& writer, const Tensor& result,
                                             const Nodes& readers) {
  const auto wants_row_major = [](const Node* reader) {
    return is_host_step(*reader) ||
           reads_memory_only(Node::of(reader->as<Group>()->body.outputs[0]));
  };
  if (readers.empty() || std::ranges::any_of(readers, wants_row_major)) return std::nullopt;
  if (writer.schedule == Schedule::Attention) return order_of_reader(result, *readers[0]);
  // Writing across rows is as slow as reading across them, so it takes several reads to repay.
  if (writer.schedule == Schedule::Rows && readers.size() > 1) return mask_order(result, readers);
  return std::nullopt;
}

}  // namespace

Layouts::Layouts(const Function& fused, int first_symbol) {
  const Uses uses(fused);
  for (const Node* node : topological_order(fused.outputs)) {
    const auto* group = node->as<Group>();
    if (group == nullptr) continue;
    if (is_in_place_concat(*node)) {
      for (const Tensor& piece : node->inputs) wholes_.emplace(piece, node->result());
    }
    if (is_kv_cache(*node)) {
      const Expr fresh =
          Expr::symbol(first_symbol + symbols_added(), text("capacity_{}", symbols_added()));
      const Expr& length = node->types[0].shape[concat_axis(*node)];
      capacities_.emplace(node->result(),
                          capacities_by_length_.emplace(length, fresh).first->second);
    }
    for (const Tensor& result : node->results()) {
      if (uses.is_output(result)) continue;
      if (auto order = choose_order(*group, result, uses.users(result))) {
        orders_.emplace(result, *order);
      }
    }
  }
}

Shape Layouts::strides(const Tensor& stored) const {
  Tensor whole = stored;
  while (wholes_.contains(whole)) whole = wholes_.at(whole);
  Shape shape = shape_of(whole);
  if (capacities_.contains(whole)) shape[concat_axis(Node::of(whole))] = capacity(whole);
  const auto found = orders_.find(whole);
  if (found == orders_.end()) return row_major_strides(shape);
  const std::vector<int>& order = found->second;
  const Shape permuted = row_major_strides(map_each(order, [&](int axis) { return shape[axis]; }));
  Shape strides(shape.size());
  for (int position = 0; position < count(order); ++position) {
    strides[order[position]] = permuted[position];
  }
  return strides;
}

}  // namespace plait
