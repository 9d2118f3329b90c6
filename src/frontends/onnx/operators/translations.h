#pragma once

#include "frontends/onnx/call.h"
#include "frontends/onnx/operators.h"
#include "ops/image/resampling.h"
#include "ops/nn/pooling.h"
#include "ops/quantization/quantization.h"

// What one family of operators takes from another's file.

namespace plait::onnx {

/// Conv with the attributes of `call`, on operands of any one numeric type.
Tensor convolve(Call& call, const Tensor& x, const Tensor& weight,
                const std::optional<Tensor>& bias);

/// AveragePool with the attributes of `call`, on floats.
Tensor average_pool(Call& call, const Tensor& x);

Results translate_tf_idf_vectorizer(Call& call);

Results translate_tree_ensemble(Call& call);

/// The codes, their scale and their zero point, which are the inputs at these positions.
ops::Quantized quantized_input(const Call& call, int codes_at, int scale_at, int zero_point_at);

Results translate_quantize_linear(Call& call);
Results translate_dequantize_linear(Call& call);
/// QLinearConv, on `x` in place of its first input.
Tensor convolve_quantized(Call& call, const Tensor& x);

/// A float32 as the fraction that it is exactly, whose denominator is a power of two.
ops::ResizeScale scale_as_fraction(double scale);

/// The floor of the float32 product of `size` and such a scale, as ONNX Runtime computes it. The
/// rounding matters: 640 times float32 0.7 is just under 448, and rounds to it.
Expr scaled_size(const Expr& size, const ops::ResizeScale& scale);

// The attributes that convolutions and pools share.

/// Of [batch, channels, spatial...], which must have at least one.
int count_spatial_axes(const Tensor& x);

/// The attribute `name`, which is `length` copies of `otherwise` if it is missing or empty.
Sizes read_axis_list(Call& call, std::string_view name, int length, int64_t otherwise);

/// Reads strides, dilations and pads.
ops::Window read_window(Call& call, const Sizes& taps);

/// Reads auto_pad, which takes the place of the padding in `window`. Nothing if it is not set.
std::optional<ops::Fit> read_auto_pad(Call& call, ops::Window& window);

/// The spatial sizes of `weight`, with which kernel_shape must agree.
Sizes read_filter_shape(Call& call, const Tensor& x, const Tensor& weight);

/// Reads kernel_shape, for an operator that has no weight.
Sizes read_kernel_shape(Call& call, const Tensor& x);

}  // namespace plait::onnx
