#include "passes/layouts.h"

#include "graph/primitives.h"
#include "graph/traversal.h"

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

/// The one view through which a group reads `stored`, if that is all it does with it.
const Reindex* sole_view(const Node& reader, const Tensor& stored) {
  const Function& body = reader.as<Group>()->body;
  const auto argument = std::ranges::find_if(
      reader.inputs, [&](const Tensor& operand) { return same(operand, stored); });
  const Uses uses(body);
  const Nodes& users = uses.users(body.inputs[argument - reader.inputs.begin()]);
  return users.size() == 1 ? as_view(users[0]->result()) : nullptr;
}

}  // namespace

Layouts::Layouts(const Function& fused) {
  const Uses uses(fused);
  for (const Node* node : topological_order(fused.outputs)) {
    const auto* group = node->as<Group>();
    const Tensor result = node->result();
    // The other schedules run several axes together as one, which needs them in order.
    if (group == nullptr || group->schedule != Schedule::Attention || uses.is_output(result))
      continue;
    if (const Reindex* view = sole_view(*uses.users(result)[0], result)) {
      orders_.emplace(result, reading_order(*view));
    }
  }
}

Shape Layouts::strides(const Tensor& stored) const {
  const Shape& shape = shape_of(stored);
  const auto found = orders_.find(stored);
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
