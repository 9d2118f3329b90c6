#pragma once

#include "backends/ascend/recipes/arithmetic.h"

namespace plait::ascend {

/// An element of a tensor for each position of a domain, in the form that CANN's indexing takes:
/// a view whose leading axes are picked by tensors of positions, and whose others are taken whole.
class Places {
 public:
  struct Selector {
    Indices indices;
    /// Along these axes the positions are given instead, in range and with the domain's shape.
    std::vector<int> axes = {};
    Views positions = {};
  };

  /// With `clamps`, the indices may leave the tensor, and then name some element within it.
  Places(Writer& writer, const View& tensor, const Shape& domain, const Selector& selector,
         bool clamps = false);

  /// The elements, in the domain's shape.
  View read(Writer& writer) const;

  /// Between the domain's shape and that of the positions followed by the whole axes.
  View arranged(const View& values) const;
  View restored(const View& values) const;
  Shape arranged_shape() const;

  /// Declines the calls in which two positions of the domain have the same place.
  void require_distinct(Writer& writer) const;

  View view;
  Views positions;

 private:
  /// The domain's axes that the positions have, and then the others.
  std::vector<int> order_;
  int picked_ = 0;
};

/// Positions that users gave, with the negative ones wrapped. One out of range fails the call.
View checked_positions(Writer& writer, const View& positions, const Expr& extent);

/// True where no condition is negative.
View all_hold(Writer& writer, const std::vector<Expr>& conditions, const Shape& shape);

}  // namespace plait::ascend
