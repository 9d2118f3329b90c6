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

/// RMS norm before its scale. The mean counts as 0.
Standardized rms_normalize(const Tensor& x, const Sizes& axes, double epsilon);

// The norms below take [batch, channels, ...], and vectors with an element for each channel.

Tensor instance_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon);

/// Batch norm for inference, as one product and one sum for each element.
Tensor folded_batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                         const Tensor& mean, const Tensor& variance, double epsilon);

/// Batch norm for training: the result, and the batch's mean and biased variance.
Tensors batch_norm_with_statistics(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                   double epsilon);

/// Moves a running statistic `momentum` of the way to a batch's own.
Tensor moving_average(const Tensor& running, const Tensor& batch, double momentum);

/// log(sum(exp(shifted))) for values whose maximum along `axis` is 0. The axis stays.
Tensor log_partition(const Tensor& shifted, int axis);

}  // namespace plait::ops
