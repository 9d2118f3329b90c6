#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plait/operand.h"

// Operators that rearrange elements. A negative axis counts from the end.

namespace plait {

/// One size may be -1, which stands for whatever is left.
PLAIT_API Tensor reshape(const Tensor& x, const SizeList& shape);
/// Merges the axes from `start_axis` to `end_axis`, both included.
PLAIT_API Tensor flatten(const Tensor& x, int64_t start_axis = 0, int64_t end_axis = -1);
/// Adds axes of size 1, at these positions of the result.
PLAIT_API Tensor expand_dims(const Tensor& x, const Axes& axis = 0);
/// Drops axes of size 1, by default all of them.
PLAIT_API Tensor squeeze(const Tensor& x, const Axes& axis = {});

/// Axis n of the result is `axes[n]` of `x`. By default the order is reversed.
PLAIT_API Tensor permute_dims(const Tensor& x, const Axes& axes = {});
/// Swaps the last two axes.
PLAIT_API Tensor matrix_transpose(const Tensor& x);
PLAIT_API Tensor swapaxes(const Tensor& x, int64_t axis1, int64_t axis2);
/// The other axes keep their order.
PLAIT_API Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination);

/// NumPy's rules: shapes align at their ends, and an axis of size 1 repeats.
PLAIT_API Tensor broadcast_to(const Tensor& x, const SizeList& shape);
PLAIT_API Tensors broadcast_arrays(const Tensors& arrays);
PLAIT_API SizeList broadcast_shapes(const std::vector<SizeList>& shapes);
/// Sums `x` down to the shape of `target`, which undoes a broadcast. It keeps the element type.
PLAIT_API Tensor reduce_as(const Tensor& x, const Tensor& target);

/// Joins along an axis that exists, or without one, joins the flattened tensors.
PLAIT_API Tensor concat(const Tensors& arrays, std::optional<int64_t> axis = 0);
/// Joins along a new axis.
PLAIT_API Tensor stack(const Tensors& arrays, int64_t axis = 0);
PLAIT_API Tensors unstack(const Tensor& x, int64_t axis = 0);
/// Cuts into `sections` equal pieces.
PLAIT_API Tensors split(const Tensor& x, const Size& sections, int64_t axis = 0);
/// Cuts into pieces of these sizes. One may be -1, which stands for whatever is left.
PLAIT_API Tensors split(const Tensor& x, const SizeList& sizes, int64_t axis = 0);

PLAIT_API Tensor flip(const Tensor& x, const Axes& axis = {});
/// Moves elements towards the end, and round to the start. Without axes, it rolls the flattened
/// tensor. One shift serves any number of axes.
PLAIT_API Tensor roll(const Tensor& x, const SizeList& shift, const Axes& axis = {});
/// Repeats the whole tensor. The counts align with the last axes.
PLAIT_API Tensor tile(const Tensor& x, const SizeList& repetitions);
/// Repeats each element, as often as a number or an integer vector says. Without an axis, it
/// flattens the tensor first.
PLAIT_API Tensor repeat(const Tensor& x, const Operand& repeats, std::optional<int64_t> axis = {});

/// Adds elements before and after each of the last axes. Negative counts crop. The mode is
/// "constant" (`value`), "reflect" (about the edge element), "replicate" or "circular".
PLAIT_API Tensor pad(const Tensor& x, const std::vector<std::pair<Size, Size>>& pad_width,
                     const std::string& mode = "constant",
                     const std::optional<Operand>& value = {});

/// Replaces two axes by a last one that runs along the diagonal `offset` above the main one.
PLAIT_API Tensor diagonal(const Tensor& x, int64_t offset = 0, int64_t axis1 = -2,
                          int64_t axis2 = -1);

/// Resizes the last axes. Element i comes from floor(i * old / new), or with `align_corners` from
/// the position nearest to i * (old - 1) / (new - 1).
PLAIT_API Tensor interpolate_nearest(const Tensor& x, const SizeList& size,
                                     bool align_corners = false);

}  // namespace plait
