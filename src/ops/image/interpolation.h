#pragma once

#include "graph/node.h"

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

}  // namespace plait::ops
