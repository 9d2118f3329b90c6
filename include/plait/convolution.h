#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "plait/tensor.h"

// Operators that slide a window over the last one to three axes of [batch, channels, spatial...],
// with PyTorch's names and meaning. The batch axis may be left out. The forms of one operator for
// each number of axes are constants of one type, and are called as functions: `conv2d(x, weight)`.

namespace plait {

/// A number for each spatial axis, or one for all of them.
using PerAxis = std::vector<int64_t>;

/// How many elements surround the input: `{{1}}` on all sides, or `{{0, 0}, {1, 1}}` at the ends.
struct Padding {
  /// Just enough for a result of ceil(size / stride) elements. An odd one goes after the input.
  static Padding same() { return {.is_same = true}; }

  PerAxis before = {0};
  /// Empty for the same as `before`.
  PerAxis after = {};
  bool is_same = false;
};

struct ConvOptions {
  PerAxis stride = {1};
  Padding padding = {};
  PerAxis dilation = {1};
  int64_t groups = 1;
  /// For a transposed convolution: elements added to the end of each axis of the result.
  PerAxis output_padding = {0};
};

struct PLAIT_API Convolution {
  /// `weight` is [out, in / groups, kernel...], or if transposed [in, out / groups, kernel...].
  Tensor operator()(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
                    const ConvOptions& options = {}) const;

  int dimensions = 2;
  /// The gradient of a convolution for its input. Its "same" padding gives size * stride elements.
  bool is_transposed = false;
};

inline constexpr Convolution conv1d{1}, conv2d{2}, conv3d{3};
inline constexpr Convolution conv_transpose1d{1, true}, conv_transpose2d{2, true},
    conv_transpose3d{3, true};

struct PoolOptions {
  /// Empty for the kernel's size.
  PerAxis stride = {};
  Padding padding = {};
  PerAxis dilation = {1};
  /// Keeps a last window that hangs over the end, unless it would start past the input.
  bool ceil_mode = false;
  /// Whether an average counts the padding among its terms.
  bool count_include_pad = true;
};

/// The largest element of each window, or NaN if it holds one. The gradient goes to the element
/// that `with_indices` names.
struct PLAIT_API MaxPooling {
  Tensor operator()(const Tensor& x, const PerAxis& kernel_size,
                    const PoolOptions& options = {}) const;

  /// Also gives the row-major position, within its channel, of each window's first maximum or last
  /// NaN.
  std::pair<Tensor, Tensor> with_indices(const Tensor& x, const PerAxis& kernel_size,
                                         const PoolOptions& options = {}) const;

  int dimensions = 2;
};

inline constexpr MaxPooling max_pool1d{1}, max_pool2d{2}, max_pool3d{3};

struct PLAIT_API AveragePooling {
  Tensor operator()(const Tensor& x, const PerAxis& kernel_size,
                    const PoolOptions& options = {}) const;

  int dimensions = 2;
};

inline constexpr AveragePooling avg_pool1d{1}, avg_pool2d{2}, avg_pool3d{3};

/// Averages over windows that divide the input as evenly as they can into `output_size`.
struct PLAIT_API AdaptiveAveragePooling {
  Tensor operator()(const Tensor& x, const PerAxis& output_size) const;

  int dimensions = 2;
};

inline constexpr AdaptiveAveragePooling adaptive_avg_pool1d{1}, adaptive_avg_pool2d{2},
    adaptive_avg_pool3d{3};

/// Takes the largest element of each of the windows that AdaptiveAveragePooling averages.
struct PLAIT_API AdaptiveMaxPooling {
  Tensor operator()(const Tensor& x, const SizeList& output_size) const {
    return with_indices(x, output_size).first;
  }

  /// Also gives the row-major position, within its channel, of each window's first maximum or first
  /// NaN.
  std::pair<Tensor, Tensor> with_indices(const Tensor& x, const SizeList& output_size) const;

  int dimensions = 2;
};

inline constexpr AdaptiveMaxPooling adaptive_max_pool1d{1}, adaptive_max_pool2d{2},
    adaptive_max_pool3d{3};

}  // namespace plait
