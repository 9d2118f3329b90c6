#include "backends/cpu/product.h"

namespace plait::cpu {

Product::Product(kernel::IndexSpace& index_space, kernel::Evaluator& group, const Node& contraction,
                 const Target& machine)
    : space(index_space),
      builder(space.builder()),
      evaluator(group),
      target(machine),
      node(contraction),
      form(*node.as<Contract>()),
      steps_at_once(is_float(form.accumulator) ? 1 : form.steps_per_lane),
      depth(shape_of(node.inputs[0]).back()),
      columns(node.types[0].shape.back()),
      tile(TileShape::of(target, form.accumulator, columns)),
      step(space.variable(depth)),
      column(space.variable(columns)) {
  const Shape& shape = node.types[0].shape;
  const int row_axis = count(shape) - 2;
  Shape row_shape;
  for (int axis = 0; axis <= row_axis; ++axis) {
    const bool is_row = axis == row_axis || shape_of(node.inputs[1])[axis] == 1;
    row_shape.push_back(is_row ? shape[axis] : 1);
    if (axis < row_axis) batch.push_back(is_row ? 0 : space.variable(shape[axis]));
  }
  rows = element_count(row_shape);
  row = space.variable(rows);
  leading = unflatten_index(row, row_shape);
  for (int axis = 0; axis < row_axis; ++axis) leading[axis] = leading[axis] + batch[axis];
}

}  // namespace plait::cpu
