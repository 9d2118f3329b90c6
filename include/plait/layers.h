#pragma once

#include <cstdint>
#include <optional>

#include "plait/variable.h"

// The operators of neural networks, with PyTorch's names, layouts and meaning.

namespace plait {

/// x times the transpose of `weight`, which is [out, in], plus `bias`.
PLAIT_API Tensor linear(const Tensor& x, const Tensor& weight,
                        const std::optional<Tensor>& bias = {});

/// The rows of `weight` that `indices` name. A negative index is an error. The row `padding_idx`
/// gets no gradient.
PLAIT_API Tensor embedding(const Tensor& indices, const Tensor& weight,
                           std::optional<int64_t> padding_idx = {});

/// In training, zeroes each element with probability `p` and divides the others by 1 - p. Without
/// a key it draws from the global random state.
PLAIT_API Tensor dropout(const Tensor& x, double p = 0.5, bool training = true,
                         const std::optional<Tensor>& key = {});

PLAIT_API Tensor softmax(const Tensor& x, int64_t axis = -1);
PLAIT_API Tensor log_softmax(const Tensor& x, int64_t axis = -1);

/// Gives the last axes, which have `normalized_shape`, mean 0 and variance 1, then scales and
/// shifts. The weight and bias of a norm may have another float type than `x`.
PLAIT_API Tensor layer_norm(const Tensor& x, const SizeList& normalized_shape,
                            const std::optional<Tensor>& weight = {},
                            const std::optional<Tensor>& bias = {}, double eps = 1e-5);

/// Divides the last axes by their root mean square, then scales. By default `eps` is the machine
/// epsilon of the type that it computes in.
PLAIT_API Tensor rms_norm(const Tensor& x, const SizeList& normalized_shape,
                          const std::optional<Tensor>& weight = {}, std::optional<double> eps = {});

/// Normalises each group of channels of each sample of [batch, channels, ...].
PLAIT_API Tensor group_norm(const Tensor& x, int64_t num_groups,
                            const std::optional<Tensor>& weight = {},
                            const std::optional<Tensor>& bias = {}, double eps = 1e-5);

/// Normalises each channel of [batch, channels, ...]. In training it uses the batch's statistics,
/// and moves the running ones, if given, `momentum` of the way to them. Otherwise it uses those.
PLAIT_API Tensor batch_norm(const Tensor& x, const std::optional<Variable>& running_mean,
                            const std::optional<Variable>& running_var,
                            const std::optional<Tensor>& weight = {},
                            const std::optional<Tensor>& bias = {}, bool training = false,
                            double momentum = 0.1, double eps = 1e-5);

/// How the losses of the elements are combined.
enum class LossReduction : uint8_t { Mean, Sum, None };

struct CrossEntropyOptions {
  /// A factor for each class.
  std::optional<Tensor> weight = {};
  /// Targets with this value add nothing to the loss, and do not count towards its mean.
  int64_t ignore_index = -100;
  LossReduction reduction = LossReduction::Mean;
  double label_smoothing = 0;
};

/// `logits` is [classes] or [batch, classes, ...]. `target` holds the class of each sample, and one
/// out of range is an error; or it has the shape of `logits` and holds probabilities.
PLAIT_API Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                               const CrossEntropyOptions& options = {});

/// `cross_entropy` with classes as the target, for logits that have been through `log_softmax`.
/// Without an `ignore_index`, every sample counts.
PLAIT_API Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                          const std::optional<Tensor>& weight = {},
                          std::optional<int64_t> ignore_index = -100,
                          LossReduction reduction = LossReduction::Mean);

/// Squared differences. The shapes must be equal, because broadcasting here is nearly always a bug.
PLAIT_API Tensor mse_loss(const Tensor& x, const Tensor& target,
                          LossReduction reduction = LossReduction::Mean);

/// The cross-entropy between sigmoid(logits) and `target`, which has the same shape. `weight`
/// scales each loss and `pos_weight` its positive term, and both broadcast.
PLAIT_API Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                                  const std::optional<Tensor>& weight = {},
                                                  LossReduction reduction = LossReduction::Mean,
                                                  const std::optional<Tensor>& pos_weight = {});

}  // namespace plait
