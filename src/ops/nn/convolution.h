#pragma once

#include "ops/nn/windows.h"

namespace plait::ops {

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

/// `x` in memory as [batch, spatial..., channels], with the zeros that `counts` windows need.
Tensor padded_channels_last(const Tensor& x, const Window& window, const Shape& counts);

}  // namespace plait::ops
