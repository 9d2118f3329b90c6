#pragma once

#include "graph/node.h"

namespace plait::ops {

enum class FourierSign : int8_t { Forward = -1, Inverse = 1 };

/// The first `bins` values of the discrete Fourier transform along the last axis, not scaled. `x`
/// is float32, float64 or complex, and the result is complex.
Tensor fourier_transform(const Tensor& x, const Expr& bins, FourierSign sign);

/// How many bins of a real signal's transform are not the conjugates of others.
inline Expr one_sided_bins(const Expr& length) { return floor_divide(length, 2) + 1; }

}  // namespace plait::ops
