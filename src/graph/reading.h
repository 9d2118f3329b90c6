#pragma once

#include "graph/primitives.h"

namespace plait {

/// A tensor, and the positions at which it is read.
struct Reading {
  /// The same elements in what the views show. It ends at a view whose indices would be too
  /// complex.
  Reading behind_views() const {
    Reading read = *this;
    while (const Reindex* view = as_view(read.tensor)) {
      Indices composed = substitute_indices(view->indices, read.indices);
      if (is_too_complex(composed)) break;
      read = {input_of(read.tensor), std::move(composed)};
    }
    return read;
  }

  /// For a tensor whose operands have its own shape, as those of a Map do.
  Reading operand(int position) const {
    return Reading{input_of(tensor, position), indices}.behind_views();
  }

  Tensor tensor;
  Indices indices;
};

}  // namespace plait
