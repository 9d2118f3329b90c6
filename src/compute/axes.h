#pragma once

#include <optional>

#include "graph/node.h"

// While the formula for one element is being built, its indices are tensors of rank 0 that have no
// value, and each sum or stacking over one is a mere note. The notes are lowered together once no
// index is left free, since a `where` outside a sum may be what keeps a read inside it in range.

namespace plait {

Tensor make_axis(const Expr& extent);

/// The number of values that an index takes, if `tensor` is one.
std::optional<Expr> extent_of_axis(const Tensor& tensor);

/// Reduces `term` over an axis by `op`, or without one stacks its values along a new first axis.
Tensor bind_axis(const Tensor& term, const Tensor& axis, std::optional<MapOp> op);

/// Rewrites the lookups of a formula so that those provably in range become views later on, and
/// those that a `where` discards cannot fail.
Function guard_reads(const Function& formula);

}  // namespace plait
