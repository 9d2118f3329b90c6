#pragma once

#include "graph/primitives.h"

// The conversions of NarrowFormat, as arithmetic that kernels can do in vectors.

namespace plait::ops {

/// The float32 numbers that the integers `codes` are the bits of, in the narrow float type `dtype`.
Tensor decode_floats(const Tensor& codes, DType dtype);

/// The bits, as uint8, of the real numbers `x` once rounded to the narrow float type `dtype`.
Tensor encode_floats(const Tensor& x, DType dtype);

}  // namespace plait::ops
