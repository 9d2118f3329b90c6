#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "graph/primitives.h"
#include "plait/convolution.h"

// What convolution and pooling share: the geometry of a window that slides over the spatial axes of
// [batch, channels, spatial...].

namespace plait::ops {

/// Tap t of window number w lies at w * stride + t * dilation - before.
struct Slide {
  int64_t span() const { return (taps - 1) * dilation + 1; }

  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  /// A negative amount crops.
  int64_t before = 0;
  int64_t after = 0;
};
std::string to_string(const Slide& slide);

/// A Slide for each spatial axis.
using Window = std::vector<Slide>;

/// Checks the settings of the operator `name`. "Same" padding is left at 0.
Window make_window(const Sizes& taps, const PerAxis& stride, const PerAxis& dilation,
                   const Padding& padding, std::string_view name);

/// The setting `what` for each of `dimensions` axes, which must be at least `lowest`.
Sizes for_each_axis(const PerAxis& values, int dimensions, int64_t lowest, std::string_view name,
                    std::string_view what);

/// How many windows fit along each spatial axis of `x`. None is an error.
Shape count_windows(const Tensor& x, const Window& window, bool ceil_mode, std::string_view name);

Shape taps_of(const Window& window);
Shape spatial_shape(const Tensor& x);

/// `x` with a batch axis, after checking that it has `dimensions` spatial ones.
Tensor with_batch(const Tensor& x, int dimensions, std::string_view name);
/// Takes the batch axis off `result` again if `x` had none.
Tensor batched_like(const Tensor& result, const Tensor& x);

/// Pads the axes of `x` from `first_axis` on with `fill`, so that each of `counts` windows lies
/// within the result. Views of it then need no test for each tap.
Tensor pad_for(const Tensor& x, const Window& window, const Shape& counts, const Tensor& fill,
               int first_axis = 2);

/// Where the tap `taps` of the window `places` lies in the result of pad_for.
Indices padded_position(const Window& window, const Indices& places, const Indices& taps);

/// [batch, channels, taps..., counts...]: every tap of every window, as a view of `padded`.
Tensor windows_within(const Tensor& padded, const Window& window, const Shape& counts);

/// `count` consecutive axes.
Sizes axis_range(int first, int count);

/// The operands of these composites are an input, a weight and an output. Of the one that is being
/// computed, only the type matters.
constexpr std::string_view convolution_name = "convolution";
constexpr std::string_view convolution_weight_name = "convolution_weight";

/// The attributes of a convolution's composites.
struct Geometry {
  Window window;
  int64_t groups = 1;
};
inline std::string to_string(const Geometry& geometry) {
  return text("{}, {} groups", join(geometry.window), geometry.groups);
}

/// The composite for a convolution whose operands are known to fit each other and the result.
Tensor convolve_with(const Geometry& geometry, const Tensor& x, const Tensor& weight,
                     const TensorType& result);

/// `x` in memory as [batch, spatial..., channels], with the zeros that `counts` windows need.
Tensor padded_channels_last(const Tensor& x, const Window& window, const Shape& counts);

// Operators that handle the patches under a sliding window as data, which convolutions never store.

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
