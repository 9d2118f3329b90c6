#pragma once

#include "frontends/onnx/operators.h"
#include "ops/quantization/quantization.h"

namespace plait::onnx {

/// The codes, their scale and their zero point, which are the inputs at these positions.
ops::Quantized quantized_input(const Call& call, int codes_at, int scale_at, int zero_point_at);

Results translate_quantize_linear(Call& call);
Results translate_dequantize_linear(Call& call);
/// QLinearConv, on `x` in place of its first input.
Tensor convolve_quantized(Call& call, const Tensor& x);

}  // namespace plait::onnx
