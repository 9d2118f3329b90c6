#pragma once

#include <optional>

#include "ops/nn/windows.h"

// Operators that handle the patches under a sliding window as data, which convolutions never store.

namespace plait::ops {

/// Adds up `columns`, which is [batch, channels * taps, windows], in images with the spatial sizes
/// `image`, one for each slide of `window`. PyTorch calls this `fold`.
Tensor col2im(const Tensor& columns, const Shape& image, const Window& window);

struct Deformation {
  /// [batch, groups * taps * spatial axes, windows...]: how far each tap is moved.
  Tensor offsets;
  /// [batch, groups * taps, windows...]: a factor for each tap.
  std::optional<Tensor> mask = {};
  /// How many groups of input channels are moved differently.
  int64_t groups = 1;
};

/// A convolution whose taps read between elements, by linear interpolation. `x` and `weight` have
/// a spatial axis for each slide of `window`, and the taps of `window` are those of `weight`.
Tensor deformable_convolution(const Tensor& x, const Tensor& weight, const Window& window,
                              int64_t groups, const Deformation& deformation);

/// x / (bias + alpha * mean of squares) ^ beta, where the mean is over `size` channels around each.
/// An even size takes one more channel after than before, as in ONNX.
Tensor local_response_norm(const Tensor& x, int64_t size, double alpha, double beta, double bias);

}  // namespace plait::ops
