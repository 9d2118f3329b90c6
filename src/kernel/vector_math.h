#pragma once

#include "kernel/builder.h"

// Elementary functions. For float32 they are written in the kernel IR, so they inline into any loop
// at any SIMD width. docs/numerics.md has their measured errors.

namespace plait::kernel {

Value exp(Value x);
Value log(Value x);
Value log10(Value x);
Value tanh(Value x);
Value erf(Value x);
Value sigmoid(Value x);
Value cbrt(Value x);
Value fmod(Value x, Value y);
Value copy_sign(Value magnitude, Value sign);

/// Gives the same bits as a signed integer.
Value as_bits(Value x);

/// With this factor, every exp that does not round to 0 is a normal number in float32. Arithmetic
/// on subnormal ones is very slow on some CPUs.
constexpr int exp_scale_bits = 25;
constexpr double exp_scale = 1 << exp_scale_bits;

/// Computes exp(x) * exp_scale for a softmax, whose argument is at most 0.
Value scaled_exp(Value x);

}  // namespace plait::kernel
