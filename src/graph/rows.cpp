#include "graph/rows.h"

namespace plait {

bool is_short_reduction(const Node& node) {
  constexpr int64_t term_limit = 49;
  if (node.as<Reduce>() == nullptr) return false;
  const auto extent = [&](int axis) { return shape_of(node.inputs[0])[axis]; };
  const int64_t terms =
      element_count(map_each(node.as<Reduce>()->axes, extent)).constant().value_or(0);
  return terms > 0 && terms <= term_limit;
}

bool is_stencil(const Group& group) {
  if (!group.unrolling.empty()) return true;
  // Beyond this many operations to spell out, compiling would take longer than it is worth.
  constexpr int size_limit = 32;
  const Shape& shape = shape_of(group.body.outputs[0]);
  if (group.schedule != Schedule::Rows || shape.empty() || group.row_axes != varying_axes(shape) ||
      shape.back() == 1 || count(group.row_axes) < 2) {
    return false;
  }
  const Nodes reductions = reductions_of(group.body);
  if (reductions.size() != 1 || !is_short_reduction(*reductions[0])) return false;
  const Tensor& terms = reductions[0]->inputs[0];
  return reductions[0]->as<Reduce>()->axes.back() != varying_axes(shape_of(terms)).back() &&
         count(topological_order({terms})) <= size_limit;
}

Nodes reductions_of(const Function& body) {
  Nodes reductions = topological_order(body.outputs);
  std::erase_if(reductions, [](const Node* node) { return node->as<Reduce>() == nullptr; });
  return reductions;
}

Indices reshape_indices(const Indices& indices, const Shape& from, const Shape& to) {
  return from == to ? indices : unflatten_index(flatten_index(indices, from), to);
}

Shape extents_of(const Indices& variables) {
  return map_each(variables, [](const Expr& variable) {
    return variable.constant() ? Expr(1) : variable.atom()->left;
  });
}

std::vector<int> varying_axes(const Shape& shape) {
  std::vector<int> axes = sequence(0, count(shape));
  std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
  return axes;
}

Indices RowSpace::row_variables() const {
  return map_each(row_axes, [&](int axis) { return Expr::index(axis, shape[axis]); });
}

Indices RowSpace::inner_variables() const {
  Indices variables;
  for (const int axis : varying_axes(shape)) {
    if (!contains(row_axes, axis)) variables.push_back(Expr::index(axis, shape[axis]));
  }
  return variables;
}

Indices RowSpace::row_indices(const Shape& per_row) const {
  const Indices variables = row_variables();
  Indices indices(per_row.size());
  int next = 0;
  for (const int axis : varying_axes(per_row)) indices[axis] = variables[next++];
  return indices;
}

Indices RowSpace::sweep_variables(const Node& reduction) const {
  const Shape& source = shape_of(reduction.inputs[0]);
  int next_id = count(shape);
  const Indices fresh = map_each(reduction.as<Reduce>()->axes,
                                 [&](int axis) { return Expr::index(next_id++, source[axis]); });
  const Indices inner = inner_variables();
  return extents_of(inner) == extents_of(fresh) ? inner : fresh;
}

Indices RowSpace::sweep_indices(const Node& reduction) const {
  const Indices variables = sweep_variables(reduction);
  Indices indices = row_indices(reduction.types[0].shape);
  int next = 0;
  for (const int axis : reduction.as<Reduce>()->axes) indices[axis] = variables[next++];
  return indices;
}

}  // namespace plait
