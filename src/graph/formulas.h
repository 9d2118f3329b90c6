#pragma once

#include <optional>

#include "graph/node.h"

namespace plait {

/// Applies an elementwise operation to int64 operands that are formulas of a position. Gives
/// nothing unless the algebra can state the result in a form that is short and far from overflow.
std::optional<Expr> combine_formulas(MapOp op, const std::vector<Expr>& operands);

/// Gives each element of an int64 tensor as a formula of its position, if it is an Iota, or known
/// values that are evenly spaced.
std::optional<Expr> formula_of(const Tensor& tensor);

}  // namespace plait
