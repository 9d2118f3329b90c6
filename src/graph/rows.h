#pragma once

#include "graph/traversal.h"

namespace plait {

/// The index variables of a Rows group. Fusion and the schedules both name positions this way, so
/// that two reads of one element have equal indices, whichever sweep over the row makes them.
struct RowSpace {
  /// The variables of the result's axes: those that pick a row, and those that run along it.
  Indices row_variables() const;
  Indices inner_variables() const;

  /// The position in a tensor with one element for each row.
  Indices row_indices(const Shape& per_row) const;
  /// The variables that a Reduce sweeps over, and the position in its operand.
  Indices sweep_variables(const Node& reduction) const;
  Indices sweep_indices(const Node& reduction) const;

  Shape shape;
  std::vector<int> row_axes;
};

Nodes reductions_of(const Function& body);

/// Whether `node` is a reduction over so few elements, such as a window's taps, that it can be
/// unrolled.
bool is_short_reduction(const Node& node);

/// Whether a Rows group takes each result from a few neighbouring lines along the last axis.
bool is_stencil(const Group& group);

/// Gives the same row-major position in another shape.
Indices reshape_indices(const Indices& indices, const Shape& from, const Shape& to);

/// The extent of each index variable.
Shape extents_of(const Indices& variables);

/// The axes whose size is not 1.
std::vector<int> varying_axes(const Shape& shape);

}  // namespace plait
