#pragma once

#include "graph/node.h"
#include "kernel/index_space.h"

namespace plait::kernel {

/// A contraction as a batched GEMM, in which M is `rows`, N is `columns` and K is `depth`. Batch
/// axes that the right operand does not have are just more rows.
struct ProductAxes {
  ProductAxes(IndexSpace& space, const Node& contraction);

  const Expr depth;
  const Expr columns;
  Expr rows;

  // Index variables. `leading` is the position on all axes of the result but the last.
  const Expr k;
  const Expr column;
  Expr row;
  Indices batch;
  Indices leading;
};

}  // namespace plait::kernel
