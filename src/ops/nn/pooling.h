#pragma once

#include "ops/nn/windows.h"

namespace plait::ops {

/// How the windows are fitted to an axis.
enum class Fit : uint8_t {
  /// As many as lie within the padding that the window names.
  Floor,
  /// As Floor, and a last one that hangs over the end, unless it would start past the input.
  Ceil,
  /// ceil(size / stride) of them, with the padding that takes. An odd element of it goes after the
  /// input, or before.
  SameUpper,
  SameLower,
};

/// The windows over one [batch, channels, spatial...]. "Same" padding is a formula of its sizes.
struct Pool {
  Pool(const Tensor& x, Window slides, Fit rule, std::string_view name);
  /// Counts as Paddle does, by a division that truncates. So `ceil_mode` keeps a window that starts
  /// past the input, and an axis that is a little too short has one window.
  static Pool truncating(const Tensor& x, const PerAxis& kernel_size, const PoolOptions& options,
                         std::string_view name);

  /// `x` with enough of `fill` around it to hold every window.
  Tensor padded(const Tensor& x, const Tensor& fill) const;
  /// [batch, channels, taps..., counts...]
  Tensor windows(const Tensor& x, const Tensor& fill) const;
  Sizes tap_axes() const { return axis_range(2, count(window)); }

  Window window;
  Fit fit;
  Shape before;
  Shape after;
  Shape counts;
};

/// The attributes of the pools' composites.
struct PoolAttributes {
  Window window;
  Fit fit;
  /// Whether the padding counts towards an average.
  bool includes_padding = false;
};
inline std::string to_string(const PoolAttributes& pool) {
  return text("{}, fit {}{}", join(pool.window), static_cast<int>(pool.fit),
              pool.includes_padding ? ", with padding" : "");
}

/// "average_pool_backward" has the same attributes, and takes zeros like the input, and the
/// cotangent.
constexpr std::string_view average_pool_name = "average_pool";

/// As `MaxPooling::with_indices`. The composite is "max_pool", and "max_pool_backward" takes the
/// input, the positions and the cotangent.
std::pair<Tensor, Tensor> pool_maxima(const Tensor& x, const Pool& pool, std::string_view name);
Tensor pool_averages(const Tensor& x, const Pool& pool, bool include_padding);
/// Counts as much padding after the input as there is before it, as Paddle does.
Tensor pool_averages_with_even_padding(const Tensor& x, const Pool& pool);

}  // namespace plait::ops
