#pragma once

#include <string_view>

#include "plait/tensor.h"

namespace plait::ops {

/// The name of the composite that gives the positions of all true elements of a vector.
constexpr std::string_view true_positions_name = "nonzero";

/// The int64 position of the first true element along `axis`, or else its length. The axis stays.
Tensor first_true(const Tensor& mask, int axis);

}  // namespace plait::ops
