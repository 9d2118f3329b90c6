#pragma once

#include "ops/image/interpolation.h"

// Gives axes new sizes, one axis after another.

namespace plait::ops {

/// The result's elements to each of the source's, as an exact fraction.
struct ResizeScale {
  Expr to = 1;
  Expr from = 1;
  /// Whether the scale was given as a float32, and so may stand for a number near it, such as a
  /// third.
  bool is_rounded = false;
};

struct ResizedAxis {
  int axis = 0;
  Expr size;
  ResizeScale scale;
  /// The ends of the part to keep, from 0 to 1, as float64 of rank 0. Empty for the whole axis.
  Tensors region = {};
  /// In a call where this is 0, the axis is copied whatever its scale.
  Expr growth = 1;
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

}  // namespace plait::ops
