#pragma once

#include <optional>

#include "plait/operand.h"

// Reductions, by default over all axes. With `keepdims`, the reduced axes stay with size 1.

namespace plait {

/// Without a `dtype`, bool and signed integers give int64, and unsigned ones uint64.
PLAIT_API Tensor sum(const Tensor& x, const Axes& axis = {}, bool keepdims = false,
                     std::optional<DType> dtype = {});
PLAIT_API Tensor prod(const Tensor& x, const Axes& axis = {}, bool keepdims = false,
                      std::optional<DType> dtype = {});

/// NaN if any element is. An empty axis is an error.
PLAIT_API Tensor max(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
PLAIT_API Tensor min(const Tensor& x, const Axes& axis = {}, bool keepdims = false);

/// The position of the first NaN, or else of the first extreme element. Without an axis, it is a
/// position in the flattened tensor.
PLAIT_API Tensor argmax(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
PLAIT_API Tensor argmin(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);

PLAIT_API Tensor any(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
PLAIT_API Tensor all(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
PLAIT_API Tensor count_nonzero(const Tensor& x, const Axes& axis = {}, bool keepdims = false);

/// These give the default float type for bool and integers.
PLAIT_API Tensor mean(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
/// The squared deviations, divided by their number less `correction`.
PLAIT_API Tensor var(const Tensor& x, const Axes& axis = {}, bool keepdims = false,
                     double correction = 0);
PLAIT_API Tensor std(const Tensor& x, const Axes& axis = {}, bool keepdims = false,
                     double correction = 0);
/// log(sum(exp(x))), without overflow.
PLAIT_API Tensor logsumexp(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
/// sum(abs(x) ** ord) ** (1 / ord). 0 counts what is not zero, and the infinities give the
/// extremes.
PLAIT_API Tensor vector_norm(const Tensor& x, const Axes& axis = {}, bool keepdims = false,
                             double ord = 2);

/// Running results, of the types that `sum` gives. Only a vector needs no axis. With
/// `include_initial`, the result for no elements comes first.
PLAIT_API Tensor cumulative_sum(const Tensor& x, std::optional<int64_t> axis = {},
                                std::optional<DType> dtype = {}, bool include_initial = false);
PLAIT_API Tensor cumulative_prod(const Tensor& x, std::optional<int64_t> axis = {},
                                 std::optional<DType> dtype = {}, bool include_initial = false);

/// Each element less the one before, `n` times over, after joining on `prepend` and `append`.
PLAIT_API Tensor diff(const Tensor& x, int64_t axis = -1, int64_t n = 1,
                      const std::optional<Operand>& prepend = {},
                      const std::optional<Operand>& append = {});

}  // namespace plait
