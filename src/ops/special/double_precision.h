#pragma once

#include "ops/core/core.h"

namespace plait::ops {

/// Applies `function` to the operands in float64, and rounds its result to their common type.
inline Tensor in_double_precision(const std::vector<Operand>& operands, std::string_view name,
                                  const std::function<Tensor(const Tensors&)>& function) {
  const Tensors given = promote_inexact(operands, name);
  check_floats(given[0], name);
  const auto wide = [](const Tensor& x) { return cast(x, DType::Float64); };
  return cast(function(map_each(given, wide)), given[0].dtype());
}

}  // namespace plait::ops
