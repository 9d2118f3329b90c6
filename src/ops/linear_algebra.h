#pragma once

#include <string_view>

#include "graph/primitives.h"
#include "plait/linear_algebra.h"

namespace plait::ops {

constexpr std::string_view pack_panels_name = "pack_panels";

/// Turns [batch..., k, n] into [batch..., n / width, k, width], with zeros after the last column,
/// so that a contraction reads its right operand in one stream.
Tensor pack_panels(const Tensor& matrix, int width);
Tensor unpack_panels(const Tensor& panels, const Expr& columns);

}  // namespace plait::ops
