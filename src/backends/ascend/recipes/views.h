#pragma once

#include "backends/ascend/recipes/recipes.h"

namespace plait::ascend {

/// Whether recipes read it through what it is made from, so that it needs no memory of its own.
bool is_read_through(const Tensor& tensor);

/// The tensor as CANN can read it. A view becomes strides and an offset where it can, and else is
/// copied to a temporary, as padding and positions are.
View read(Writer& writer, const Tensor& tensor);
Views read_all(Writer& writer, const Tensors& tensors);

/// One axis of a slice.
struct SliceAxis {
  Expr start;
  Expr end;
  Expr step;
};

/// What `indices` take of each axis, as the axes of `shape` vary, if they are a plain slice.
std::optional<std::vector<SliceAxis>> as_slice(const Indices& indices, const Shape& shape);

}  // namespace plait::ascend
