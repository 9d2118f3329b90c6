#pragma once

#include "plait/tensor.h"

namespace plait::ops {

/// The int64 position of the first true element along `axis`, or else its length. The axis stays.
Tensor first_true(const Tensor& mask, int axis);

}  // namespace plait::ops
