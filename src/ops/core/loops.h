#pragma once

#include "graph/node.h"

namespace plait::ops {

/// From the number of a round, an int64 of rank 0, and the state before it: the state after it,
/// and then any values to keep from the round.
using Round = std::function<Tensors(const Tensor& number, const Tensors& state)>;

/// A loop inside the plan, whose body is traced once and may use the tensors around it. Gives the
/// last state, and then each kept value stacked along a new first axis of size `rounds`.
Tensors repeat_rounds(const Expr& rounds, const Tensors& initial, const Round& round);

}  // namespace plait::ops
