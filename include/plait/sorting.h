#pragma once

#include <optional>
#include <string>

#include "plait/operand.h"

// Sorting, and the searches and sets that rest on it. Every sort is stable. NaN counts as the
// largest value, and complex numbers go by their real parts first.

namespace plait {

PLAIT_API Tensor sort(const Tensor& x, int64_t axis = -1, bool descending = false);
/// The int64 positions that sort `axis`.
PLAIT_API Tensor argsort(const Tensor& x, int64_t axis = -1, bool descending = false);

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

/// The `k` largest or smallest elements along `axis`, the most extreme first.
PLAIT_API ValuesAndIndices top_k(const Tensor& x, const Size& k, int64_t axis = -1,
                                 bool largest = true);

/// Where each of `values` belongs in an ascending vector: to the "left" or "right" of its equals.
/// `sorter` holds the positions that sort a vector which is not ascending itself.
PLAIT_API Tensor searchsorted(const Tensor& sorted, const Operand& values,
                              const std::string& side = "left",
                              const std::optional<Tensor>& sorter = {});

/// Whether each of `elements` equals one of `candidates`, or with `invert` none.
PLAIT_API Tensor isin(const Operand& elements, const Operand& candidates, bool invert = false);

/// Only the members that are used get computed.
struct Unique {
  /// The distinct elements, ascending. Each NaN is distinct.
  Tensor values;
  /// Where each value first stands in the flattened tensor.
  Tensor indices;
  /// For each element, its position among the values.
  Tensor inverse_indices;
  Tensor counts;
};

PLAIT_API Unique unique_all(const Tensor& x);
PLAIT_API Tensor unique_values(const Tensor& x);

}  // namespace plait
