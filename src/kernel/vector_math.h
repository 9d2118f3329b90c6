#pragma once

#include "kernel/builder.h"

// Elementary functions. For float32 they are written in the kernel IR, so they inline into any
// loop at any vector width. docs/numerics.md has their measured errors.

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

/// The same bits as a signed integer.
Value as_bits(Value x);

/// exp for a softmax, whose argument is at most 0. Results too small to be normal numbers become 0.
Value exp_nonpositive(Value x);

}  // namespace plait::kernel
