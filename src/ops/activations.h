#pragma once

#include "graph/primitives.h"

// Activation functions, written so that nothing overflows on the way to a finite result.

namespace plait::ops {

Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double slope);
Tensor sigmoid(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor gelu(const Tensor& x);
/// The approximation of GELU by tanh.
Tensor gelu_tanh(const Tensor& x);

}  // namespace plait::ops
