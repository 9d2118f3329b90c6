#pragma once

#include "graph/primitives.h"

namespace plait {

/// A tensor, and the positions at which it is read.
struct Reading {
  /// Goes to the same elements in what a view shows, unless their indices would be too complex.
  bool see_through_view() {
    const Reindex* view = as_view(tensor);
    if (view == nullptr) return false;
    Indices composed = substitute_indices(view->indices, indices);
    if (is_too_complex(composed)) return false;
    *this = {input_of(tensor), std::move(composed)};
    return true;
  }

  Reading behind_views() const {
    Reading read = *this;
    while (read.see_through_view()) continue;
    return read;
  }

  /// Reads an operand of a tensor whose operands have its own shape, as those of a Map do.
  Reading operand(int position) const {
    return Reading{input_of(tensor, position), indices}.behind_views();
  }

  Tensor tensor;
  Indices indices;
};

}  // namespace plait
