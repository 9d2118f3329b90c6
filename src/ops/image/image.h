#pragma once

#include <optional>

#include "graph/node.h"
#include "plait/convolution.h"

// What the operators that read between the elements of an image share. Coordinates are floats, and
// element i lies at the coordinate i.

namespace plait::ops {

/// How the elements near a coordinate are weighted along one axis.
struct InterpolationFilter {
  enum class Kind : uint8_t { Nearest, Linear, Cubic };

  /// The distance from which the weights of a linear or cubic filter are zero.
  int radius() const { return kind == Kind::Cubic ? 2 : 1; }
  Tensor weight(const Tensor& distance) const;

  Kind kind = Kind::Linear;
  double cubic_coefficient = -0.75;
};

/// What lies beyond the ends of an axis.
enum class Exterior : uint8_t { Zeros, Border, MirrorAtEdge, MirrorAtCenter };

struct PointSampling {
  InterpolationFilter filter = {};
  Exterior exterior = Exterior::Zeros;
};

/// Reads [batch, channels, spatial...] at `coordinates`, which has a [batch, points] for each
/// spatial axis, and gives [batch, channels, points].
Tensor sample_at_points(const Tensor& x, const Tensors& coordinates, const PointSampling& sampling);

/// `grid_sample` for any number of spatial axes, and with the modes "linear" and "cubic" too. With
/// `moves_points`, a point outside the image is moved into it before its taps are chosen, as
/// PyTorch does unless the mode is cubic. ONNX moves each tap instead, which differs in rounding
/// ties and in the slope at the border.
Tensor sample_grid(const Tensor& x, const Tensor& grid, std::string_view mode,
                   std::string_view padding, bool align_corners, bool moves_points);

/// The type in which elements are weighted and summed. Throws unless they are numbers.
DType interpolation_type(DType dtype);

/// The elements at `place` along the last axis, without that axis.
Tensor last_axis_entry(const Tensor& x, int place);

/// A size as a float of rank 0.
Tensor size_as_float(const Expr& size, DType dtype);

/// The whole numbers `places` as int64, moved onto an axis of `size` elements.
Tensor clamp_onto_axis(const Tensor& places, const Expr& size);

// Gives axes new sizes, one axis after another.

/// The result's elements to each of the source's, as an exact fraction.
struct ResizeScale {
  Expr to = 1;
  Expr from = 1;
  /// Whether the scale was given as a float32, and so may stand for a number near it, such as a
  /// third.
  bool is_rounded = false;
};

/// A float32 as the fraction that it is exactly, whose denominator is a power of two.
ResizeScale scale_as_fraction(double scale);
/// The floor of the float32 product of `size` and such a scale, as ONNX Runtime has it.
/// The rounding matters: 640 times float32 0.7 is just under 448, and rounds to it.
Expr scaled_size(const Expr& size, const ResizeScale& scale);

struct ResizedAxis {
  int axis = 0;
  Expr size;
  ResizeScale scale;
  /// The ends of the part to keep, from 0 to 1, as float64 of rank 0. Empty for the whole axis.
  Tensors region = {};
  /// In a call where this is 0, the axis is copied whatever its scale.
  Expr growth = 1;
  /// If set, the distance in the source between two elements of the result, as a float32 of rank 0.
  /// Coordinates are then float32 products of it.
  std::optional<Tensor> step = {};
};

struct Resampling {
  /// These two enumerations list ONNX's coordinate_transformation_mode and nearest_mode, in its
  /// order.
  enum class Alignment : uint8_t {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    HalfPixelForNearest,
    Crop,
  };
  enum class Rounding : uint8_t { HalfDown, HalfUp, Down, Up, DownUnlessShrinking };

  InterpolationFilter filter = {};
  Alignment alignment = Alignment::Asymmetric;
  Rounding rounding = Rounding::DownUnlessShrinking;
  bool antialias = false;
  bool exclude_outside = false;
  /// The value of the elements of a region that lie outside the source.
  double extrapolation = 0;
};

Tensor resample_axes(const Tensor& x, std::vector<ResizedAxis> axes, const Resampling& resampling);

/// The settings of Paddle's `interpolate`.
struct SteppedResize {
  InterpolationFilter::Kind kind = InterpolationFilter::Kind::Linear;
  bool aligns_corners = false;
  /// Whether elements lie at half-integer coordinates, if the corners are not aligned.
  bool is_centered = false;
  /// The factors that gave the sizes, if any did. They then set the step.
  std::vector<double> scales = {};
};

/// Resizes the axes after the channels by a step that is rounded to float32, as Paddle does. That
/// picks other elements than exact arithmetic would, as for 480 to 224.
Tensor resize_by_steps(const Tensor& x, const Shape& sizes, const SteppedResize& resize);

// Trades the channels of [..., channels, height, width] for square blocks of pixels.

/// What varies slowest along the channels that hold the blocks: the channel of the image, as in
/// PyTorch, or the place within a block, as in TensorFlow.
enum class BlockOrder : uint8_t { ChannelFirst, ChannelLast };

Tensor depth_to_space(const Tensor& x, int64_t side, BlockOrder order);
Tensor space_to_depth(const Tensor& x, int64_t side, BlockOrder order);

// The operators of object detection. The pools cut regions of [batch, channels, height, width] into
// a fixed grid of bins, and give [regions, channels, rows, columns].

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
