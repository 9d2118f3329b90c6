#pragma once

#include "graph/primitives.h"

// The conversions of NarrowFormat, as arithmetic that kernels can do in vectors.

namespace plait::ops {

/// The float32 numbers that the integers `codes` are the bits of, in the narrow float type `dtype`.
Tensor decode_floats(const Tensor& codes, DType dtype);

/// The float32 numbers that the unsigned `words` are the bits of, in float16 or float32.
Tensor decode_ieee(const Tensor& words, DType dtype);

/// Converts real numbers to a narrow float type. If it `saturates`, those beyond its range become
/// the largest or the lowest, and otherwise NaN or infinite, where the type has such values.
Tensor to_narrow_float(const Tensor& x, DType dtype, bool saturates);

/// The bits, as uint8, of the real numbers `x` once rounded to the narrow float type `dtype`.
Tensor encode_floats(const Tensor& x, DType dtype);

/// `x` as float64, to be rounded to fewer bits. An integer beyond 2^53 is rounded to odd, so that
/// the next rounding gives what a single one would.
Tensor to_double_or_odd(const Tensor& x);

}  // namespace plait::ops
