#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "plait/operand.h"

// Operators that read and write at chosen positions. A negative position counts from the end, and
// one out of range is an error. Those that write return a new tensor, and where positions repeat,
// they go through the values in row-major order.

namespace plait {

/// Python's `start:stop:step`.
struct Slice {
  std::optional<Size> start = {};
  std::optional<Size> stop = {};
  int64_t step = 1;
};

/// `length` positions from `start`, which is an integer tensor of one element. Where a slice would
/// stop short at an end of the axis, this is an error.
struct DynamicSlice {
  Tensor start;
  Size length;
  int64_t step = 1;
};

/// Python's `None`: an added axis of size 1.
struct NewAxis {};

/// Python's `...`: all the axes that the other entries leave.
struct Ellipsis {};

/// One entry between Python's brackets. A tensor holds integer positions, or is a bool mask.
using Subscript = std::variant<Slice, NewAxis, Ellipsis, Size, Tensor, DynamicSlice>;

/// Python's `start:stop:step`, whose ends may be integer tensors of one element. It is a
/// DynamicSlice if the ends are traced and a known distance apart, as in `i : i + 2`.
PLAIT_API Subscript slice_between(const std::optional<Operand>& start,
                                  const std::optional<Operand>& stop, int64_t step = 1);

/// NumPy's `x[indices]`: `index(x, {0, Slice{.stop = -1}, NewAxis{}, ids})`.
PLAIT_API Tensor index(const Tensor& x, const std::vector<Subscript>& indices);
/// `x` after NumPy's `x[indices] = values`. With `accumulate`, the values are added instead.
PLAIT_API Tensor index_put(const Tensor& x, const std::vector<Subscript>& indices,
                           const Operand& values, bool accumulate = false);
/// `index` with an integer or an integer tensor for each leading axis.
PLAIT_API Tensor element_at(const Tensor& x, const std::vector<Operand>& indices);

/// Replaces `axis` of `x` by the axes of `indices`. Without an axis, it flattens `x` first.
PLAIT_API Tensor take(const Tensor& x, const Tensor& indices, std::optional<int64_t> axis = {});
/// `indices` gives each element's place along `axis`, and broadcasts with `x` along the others.
PLAIT_API Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis = -1);
/// The last axis of `indices` holds coordinates into the axes of `x` that follow the first
/// `batch_dims`, which the two share.
PLAIT_API Tensor gather_nd(const Tensor& x, const Tensor& indices, int64_t batch_dims = 0);

/// Writes where `take_along_axis` reads. `reduce` is "assign", "add", "multiply", "mean", "min" or
/// "max", and `include_self` says whether the element that was there takes part.
PLAIT_API Tensor put_along_axis(const Tensor& x, const Tensor& indices, const Operand& values,
                                int64_t axis = -1, const std::string& reduce = "assign",
                                bool include_self = true);
/// Replaces slices along the first axis by their last update, or without `overwrite` by the sum of
/// their updates.
PLAIT_API Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates,
                         bool overwrite = true);
/// Adds `updates` where `gather_nd` reads.
PLAIT_API Tensor scatter_nd_add(const Tensor& x, const Tensor& indices, const Tensor& updates);

/// For each axis, the positions of the elements that are not zero, in row-major order.
PLAIT_API Tensors nonzero(const Tensor& x);
/// A vector of the elements where `mask` is true. The two broadcast.
PLAIT_API Tensor masked_select(const Tensor& x, const Tensor& mask);
/// `x` with `value` where `mask`, which broadcasts to it, is true.
PLAIT_API Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);
/// As `masked_fill`, with the elements of `source` one after another.
PLAIT_API Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source);

/// The one of `inputs`, which have one shape, that an integer tensor of one element names.
PLAIT_API Tensor select_input(const Tensors& inputs, const Operand& which);

}  // namespace plait
