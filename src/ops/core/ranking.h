#pragma once

#include "graph/node.h"

// Selections and groupings that are built on sorting.

namespace plait::ops {

/// The first `k` positions of a stable sort along the last axis, which has at least that many.
Tensor leading_positions(const Tensor& x, const Expr& k, bool descending);

/// Equality under which all NaNs are one value.
Tensor is_same_value(const Tensor& x, const Tensor& y);

/// The groups of equal rows in a matrix.
struct DistinctRows {
  DistinctRows in_order_of_appearance() const;

  /// For each group, where it first stands, and how many rows it has.
  Tensor firsts;
  Tensor counts;
  /// For each row, its group.
  Tensor numbers;
};

/// The groups are in lexicographic order, and all NaNs count as one value.
DistinctRows distinct_rows(const Tensor& matrix);

}  // namespace plait::ops
