#pragma once

#include <string_view>

#include "graph/primitives.h"

namespace plait::ops {

constexpr std::string_view softmax_name = "softmax";

/// A composite whose one attribute is the axis.
Tensor softmax(const Tensor& x, int64_t axis);
Tensor log_softmax(const Tensor& x, int64_t axis);

struct Standardized {
  Tensor value;
  Tensor mean;
  Tensor inverse_deviation;
};

/// Layer norm before its scale and bias. The statistics of a half type are float32.
Standardized standardize(const Tensor& x, const Sizes& axes, double epsilon);

/// RMS norm before its scale.
Tensor rms_normalize(const Tensor& x, const Sizes& axes, double epsilon);

}  // namespace plait::ops
