#pragma once

#include "ops/image/resampling.h"

namespace plait::onnx {

/// A float32 as the fraction that it is exactly, whose denominator is a power of two.
ops::ResizeScale scale_as_fraction(double scale);

/// The floor of the float32 product of `size` and such a scale, as ONNX Runtime computes it. The
/// rounding matters: 640 times float32 0.7 is just under 448, and rounds to it.
Expr scaled_size(const Expr& size, const ops::ResizeScale& scale);

}  // namespace plait::onnx
