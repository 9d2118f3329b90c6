#pragma once

#include <span>

#include "graph/map_op.h"

namespace plait::reference {

/// Defines what an elementwise operation means, on one element.
Scalar apply_map(MapOp op, std::span<const Scalar> operands, DType result);

}  // namespace plait::reference
