#pragma once

#include <string_view>

#include "graph/primitives.h"

// The checks that operators of every family make. Each throws ArgumentError, and `name` is the
// operator to blame.

namespace plait::ops {

[[noreturn]] void refuse_type(std::string_view name, DType dtype);

void check_floats(const Tensor& x, std::string_view name);

/// `what` is the operand's role, without an article: "bias".
void check_shape(const Tensor& x, const Shape& shape, std::string_view name, std::string_view what);

/// Checks as check_shape does, and gives `x` with its sizes spelled as in `shape`.
Tensor with_shape(const Tensor& x, const Shape& shape, std::string_view name,
                  std::string_view what);

}  // namespace plait::ops
