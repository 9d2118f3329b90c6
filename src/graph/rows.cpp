#include "graph/rows.h"

namespace plait {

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
