#pragma once

#include <optional>

#include "graph/node.h"

// This is constant folding for shapes. Small integer tensors carry their elements as expressions,
// so that code which computes a shape with tensor operations leaves no trace in the graph.

namespace plait {

constexpr int64_t known_values_limit = 64;

/// The elements in row-major order, for a small integer or bool Constant or Literal.
std::optional<std::vector<Expr>> known_values(const Tensor& tensor);

/// Gives a Constant or Literal that equals `tensor`, if the values of its inputs are known.
std::optional<Tensor> fold_known_values(const Tensor& tensor);

/// Applies an elementwise operation to int64 operands that are formulas of a position. Gives
/// nothing unless the algebra can state the result in a form that is short and far from overflow.
std::optional<Expr> combine_formulas(MapOp op, const std::vector<Expr>& operands);

/// Gives each element of an int64 tensor as a formula of its position, if it is an Iota, or known
/// values that are evenly spaced.
std::optional<Expr> formula_of(const Tensor& tensor);

}  // namespace plait
