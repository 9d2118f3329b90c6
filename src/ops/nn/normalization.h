#pragma once

#include <string_view>

#include "graph/primitives.h"
#include "plait/layers.h"

namespace plait::ops {

/// The composite that softmax makes. Its attributes are an AlongAxis. "softmax_backward" has the
/// same, and takes the result and its cotangent.
constexpr std::string_view softmax_name = "softmax";

struct Standardized {
  Tensor value;
  Tensor mean;
  Tensor inverse_deviation;
};

struct NormAttributes {
  Sizes axes;
  double epsilon;
};
inline std::string to_string(const NormAttributes& norm) {
  return text("axes {}, epsilon {}", join(norm.axes), norm.epsilon);
}

/// Layer norm before its scale and bias. The statistics of a half type are float32. The composite
/// has NormAttributes, and so has "standardize_backward", which takes the input, the two statistics
/// and the value's cotangent.
Standardized standardize(const Tensor& x, const Sizes& axes, double epsilon);

/// RMS norm before its scale.
Tensor rms_normalize(const Tensor& x, const Sizes& axes, double epsilon);

/// log(sum(exp(shifted))) for values whose maximum along `axis` is 0. The axis stays.
Tensor log_partition(const Tensor& shifted, int axis);

}  // namespace plait::ops
