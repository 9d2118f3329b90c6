#pragma once

#include <string_view>

#include "plait/operand.h"

// Activation functions, written so that nothing overflows on the way to a finite result.

namespace plait {

/// max(x, 0), whose slope at 0 is 0.
PLAIT_API Tensor relu(const Tensor& x);
PLAIT_API Tensor leaky_relu(const Tensor& x, const Operand& negative_slope = 0.01);
/// x above 0, and alpha * (exp(x) - 1) elsewhere.
PLAIT_API Tensor elu(const Tensor& x, const Operand& alpha = 1.0);
/// 1 / (1 + exp(-x))
PLAIT_API Tensor sigmoid(const Tensor& x);
/// x * sigmoid(x)
PLAIT_API Tensor silu(const Tensor& x);
/// log(1 + exp(x))
PLAIT_API Tensor softplus(const Tensor& x);
/// x times the normal distribution function of x. `approximate` is "none" or "tanh".
PLAIT_API Tensor gelu(const Tensor& x, std::string_view approximate = "none");

}  // namespace plait
