#pragma once

#include <string_view>

#include "graph/primitives.h"
#include "plait/layers.h"

namespace plait::ops {

/// The composite that softmax makes. Its one attribute is the axis. "softmax_backward" has the
/// same, and takes the result and its cotangent.
constexpr std::string_view softmax_name = "softmax";

struct Standardized {
  Tensor value;
  Tensor mean;
  Tensor inverse_deviation;
};

/// Layer norm before its scale and bias. The statistics of a half type are float32. The
/// composite's attributes are the axes and the bits of epsilon. "standardize_backward" has the
/// same, and takes the input, the two statistics and the value's cotangent.
Standardized standardize(const Tensor& x, const Sizes& axes, double epsilon);

/// RMS norm before its scale.
Tensor rms_normalize(const Tensor& x, const Sizes& axes, double epsilon);

/// log(sum(exp(shifted))) for values whose maximum along `axis` is 0. The axis stays.
Tensor log_partition(const Tensor& shifted, int axis);

}  // namespace plait::ops
