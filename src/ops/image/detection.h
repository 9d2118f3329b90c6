#pragma once

#include <optional>

#include "graph/node.h"
#include "plait/convolution.h"

// The operators of object detection. The pools cut regions of [batch, channels, height, width] into
// a fixed grid of bins, and give [regions, channels, rows, columns].

namespace plait::ops {

struct RoiAlignOptions {
  PerAxis bins = {1};
  double spatial_scale = 1;
  /// The samples along each axis of a bin, or 0 for as many as the bin has elements.
  int64_t sampling_ratio = 0;
  /// Whether elements lie at half-integer coordinates. If not, no region is under one element wide.
  bool is_half_pixel = true;
  /// If false, a bin is the largest weighted corner of its samples, as ONNX's tests expect.
  bool is_average = true;
};

/// `regions` is [regions, 4], each as left, top, right and bottom. `images` has the batch index of
/// each region.
Tensor roi_align(const Tensor& x, const Tensor& regions, const Tensor& images,
                 const RoiAlignOptions& options);

/// `regions` is [regions, 5], each as a batch index and then the corners, which are rounded.
Tensor max_roi_pool(const Tensor& x, const Tensor& regions, const PerAxis& bins,
                    double spatial_scale);

/// The three limits are tensors of one element.
struct SuppressionOptions {
  Tensor most_per_class;
  Tensor iou_threshold;
  std::optional<Tensor> score_threshold = {};
  /// Whether a box is its centre and its size, rather than two opposite corners.
  bool is_centered = false;
};

/// Greedy non-maximum suppression of `boxes` [batch, boxes, 4] by `scores` [batch, classes, boxes].
/// Each row of the int64 result is the image, the class and the number of a box that is kept.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores,
                           const SuppressionOptions& options);

}  // namespace plait::ops
