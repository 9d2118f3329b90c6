#pragma once

#include "graph/node.h"

namespace plait {

/// A complex tensor as two real ones.
struct ComplexParts {
  Tensor real;
  Tensor imaginary;
};

/// Computes a Map from complex operands to a complex result, in real arithmetic.
ComplexParts map_parts(MapOp op, const std::vector<ComplexParts>& operands);

}  // namespace plait
