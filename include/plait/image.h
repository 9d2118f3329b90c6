#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plait/tensor.h"

// Operators that resample [batch, channels, spatial...], with PyTorch's names and meaning.

namespace plait {

struct InterpolateOptions {
  /// Give one of these two, with a number for each spatial axis or one for all. A scale gives the
  /// floor of its product with the old size.
  SizeList size = {};
  std::vector<double> scale_factor = {};
  /// "nearest", "nearest-exact", "area", "bicubic" for two axes, or "linear", "bilinear" and
  /// "trilinear" for one, two and three.
  std::string mode = "nearest";
  /// Whether the centres of the corner elements stay in place, rather than their outer edges.
  bool align_corners = false;
  /// Widens the filter along each axis that shrinks, as Pillow does.
  bool antialias = false;
};

/// Resizes the spatial axes: `interpolate(x, {.size = {8, 8}, .mode = "bilinear"})`.
PLAIT_API Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// Reads `x` at the points of `grid`, which is [batch, result's spatial..., coordinates].
/// Coordinates go from -1 to 1 across the input, and the first is along its last axis. `mode` is
/// "bilinear", "nearest" or "bicubic", and `padding_mode` is "zeros", "border" or "reflection".
PLAIT_API Tensor grid_sample(const Tensor& x, const Tensor& grid,
                             std::string_view mode = "bilinear",
                             std::string_view padding_mode = "zeros", bool align_corners = false);

/// The grid with which `grid_sample` applies the affine maps `theta`, [batch, 2, 3] or
/// [batch, 3, 4]. `size` is the whole shape of that call's result.
PLAIT_API Tensor affine_grid(const Tensor& theta, const SizeList& size, bool align_corners = false);

/// Turns [..., channels * factor^2, height, width] into
/// [..., channels, height * factor, width * factor], and back.
PLAIT_API Tensor pixel_shuffle(const Tensor& x, int64_t factor);
PLAIT_API Tensor pixel_unshuffle(const Tensor& x, int64_t factor);

}  // namespace plait
