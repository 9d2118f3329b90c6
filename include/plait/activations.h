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
/// x above 0, and alpha * (exp(x / alpha) - 1) elsewhere.
PLAIT_API Tensor celu(const Tensor& x, double alpha = 1);
/// `elu`, with the alpha and the factor that keep mean 0 and variance 1.
PLAIT_API Tensor selu(const Tensor& x);
/// `leaky_relu` with one slope, or one for each channel of [batch, channels, ...].
PLAIT_API Tensor prelu(const Tensor& x, const Tensor& weight);
/// 1 / (1 + exp(-x))
PLAIT_API Tensor sigmoid(const Tensor& x);
/// x * sigmoid(x)
PLAIT_API Tensor silu(const Tensor& x);
/// log(1 + exp(x))
PLAIT_API Tensor softplus(const Tensor& x);
/// log(sigmoid(x))
PLAIT_API Tensor logsigmoid(const Tensor& x);
/// x * tanh(softplus(x))
PLAIT_API Tensor mish(const Tensor& x);
/// x / (1 + abs(x))
PLAIT_API Tensor softsign(const Tensor& x);
/// slope * x + offset, clipped to the range from 0 to 1. Its slope at the two kinks is 0.
PLAIT_API Tensor hardsigmoid(const Tensor& x, double slope = 1.0 / 6, double offset = 0.5);
/// x * hardsigmoid(x)
PLAIT_API Tensor hardswish(const Tensor& x);
/// x above `limit`, and `value` elsewhere. NaN stays.
PLAIT_API Tensor threshold(const Tensor& x, double limit, double value);
/// 0 within `lambd` of 0. Elsewhere the hard one keeps x, and the soft one moves it `lambd` nearer.
PLAIT_API Tensor hardshrink(const Tensor& x, double lambd = 0.5);
PLAIT_API Tensor softshrink(const Tensor& x, double lambd = 0.5);
/// The first half of `axis`, times the sigmoid of the second.
PLAIT_API Tensor glu(const Tensor& x, int64_t axis = -1);
/// x times the normal distribution function of x. `approximate` is "none" or "tanh".
PLAIT_API Tensor gelu(const Tensor& x, std::string_view approximate = "none");

}  // namespace plait
