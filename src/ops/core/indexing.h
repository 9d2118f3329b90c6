#pragma once

#include <string_view>

#include "graph/primitives.h"
#include "plait/indexing.h"

namespace plait::ops {

/// Some elements of a tensor, arranged in `shape`, in the terms that Gather and Scatter share: each
/// is at `indices`, except that `positions[n]` gives its place along `axes[n]`.
struct Selection {
  Tensor read(const Tensor& x) const;
  /// `x` with `values`, of this shape, combined into the elements by `op` or written over them.
  Tensor write(const Tensor& x, const Tensor& values, std::optional<MapOp> op = {}) const;
  /// `values` in the element type of `x`, broadcast to this shape.
  Tensor fit(const Tensor& x, const Operand& values, std::string_view name) const;

  Shape shape;
  Indices indices;
  std::vector<int> axes = {};
  Tensors positions = {};
};

/// As ONNX's GatherElements: `take_along_axis`, but off the axis `indices` may be smaller than `x`,
/// and does not broadcast.
Tensor gather_elements(const Tensor& x, const Tensor& indices, int64_t axis);

/// These write where `gather_elements` and `gather_nd` read, with `reduce` as `put_along_axis` has
/// it. The updates do not broadcast.
Tensor scatter_elements(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis,
                        const std::string& reduce);
Tensor scatter_coordinates(const Tensor& x, const Tensor& indices, const Tensor& updates,
                           const std::string& reduce);

/// Integer positions along an axis of this size, as int64. Negative ones are moved past its end, so
/// that a lookup refuses them instead of counting from the back.
Tensor without_wrapping(const Tensor& places, const Expr& size);

/// Integers as int64. One outside [0, limit) is an error when the program runs.
Tensor integers_below(const Tensor& values, const Expr& limit);

}  // namespace plait::ops
