#include "kernel/product_axes.h"

namespace plait::kernel {

ProductAxes::ProductAxes(IndexSpace& space, const Node& contraction)
    : depth(shape_of(contraction.inputs[0]).back()),
      columns(contraction.types[0].shape.back()),
      k(space.variable(depth)),
      column(space.variable(columns)) {
  const Shape& shape = contraction.types[0].shape;
  const int row_axis = count(shape) - 2;
  Shape row_shape;
  for (int axis = 0; axis <= row_axis; ++axis) {
    const bool is_row = axis == row_axis || shape_of(contraction.inputs[1])[axis] == 1;
    row_shape.push_back(is_row ? shape[axis] : 1);
    if (axis < row_axis) batch.push_back(is_row ? 0 : space.variable(shape[axis]));
  }
  rows = element_count(row_shape);
  row = space.variable(rows);
  leading = unflatten_index(row, row_shape);
  for (int axis = 0; axis < row_axis; ++axis) leading[axis] = leading[axis] + batch[axis];
}

}  // namespace plait::kernel
