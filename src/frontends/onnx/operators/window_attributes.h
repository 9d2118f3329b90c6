#pragma once

#include "frontends/onnx/call.h"
#include "ops/nn/pooling.h"

// The attributes that convolutions and pools share.

namespace plait::onnx {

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
