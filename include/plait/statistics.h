#pragma once

#include <optional>
#include <utility>

#include "plait/operand.h"

// NumPy's comparisons with a tolerance, its order statistics, and sums by bin.

namespace plait {

/// abs(x - y) <= atol + rtol * abs(y), or else the two are equal.
PLAIT_API Tensor isclose(const Operand& x, const Operand& y, double rtol = 1e-5, double atol = 1e-8,
                         bool equal_nan = false);
PLAIT_API Tensor allclose(const Operand& x, const Operand& y, double rtol = 1e-5,
                          double atol = 1e-8, bool equal_nan = false);

/// Interpolates linearly between the sorted elements. The axes of `q` come first. The result is NaN
/// if an element is, if there is none, or if `q` is not between 0 and 1.
PLAIT_API Tensor quantile(const Tensor& x, const Operand& q, const Axes& axis = {},
                          bool keepdims = false);
PLAIT_API Tensor median(const Tensor& x, const Axes& axis = {}, bool keepdims = false);

/// The sum of the rows of `data` that have each number. A number out of range is an error. Without
/// `num_segments`, the size depends on the largest number.
PLAIT_API Tensor segment_sum(const Tensor& data, const Tensor& segment_ids,
                             const std::optional<Size>& num_segments = {});
/// How often each integer from 0 on occurs in a vector, or the sum of its weights. `length` fixes
/// the size as `num_segments` does.
PLAIT_API Tensor bincount(const Tensor& x, const std::optional<Tensor>& weights = {},
                          const Size& minlength = 0, const std::optional<Size>& length = {});

struct Histogram {
  Tensor counts;
  Tensor edges;
};
/// `bins` is a vector of ascending edges, or a number of equal bins over `range`, which is by
/// default that of the elements. The last bin includes its right edge.
PLAIT_API Histogram histogram(const Tensor& x, const Operand& bins = 10,
                              const std::optional<std::pair<Operand, Operand>>& range = {},
                              const std::optional<Tensor>& weights = {}, bool density = false);

/// The line through the points (xp, fp), whose `xp` ascend. Beyond them it is `left` and `right`,
/// by default the first and the last of `fp`.
PLAIT_API Tensor interp(const Operand& x, const Tensor& xp, const Tensor& fp,
                        const std::optional<Operand>& left = {},
                        const std::optional<Operand>& right = {});

}  // namespace plait
