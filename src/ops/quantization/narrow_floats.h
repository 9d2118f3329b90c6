#pragma once

#include "graph/primitives.h"

// The conversions of NarrowFormat, as arithmetic that kernels can do in vectors.

namespace plait::ops {

/// The float32 numbers that the integers `codes` are the bits of, in the narrow float type `dtype`.
Tensor decode_floats(const Tensor& codes, DType dtype);

/// The bits, as uint8, of the real numbers `x` once rounded to the narrow float type `dtype`.
Tensor encode_floats(const Tensor& x, DType dtype);

/// `x` as float64, to be rounded to fewer bits. An integer beyond 2^53 is rounded to odd, so that
/// the next rounding gives what a single one would.
Tensor to_double_or_odd(const Tensor& x);

}  // namespace plait::ops
