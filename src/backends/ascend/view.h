#pragma once

#include "backends/ascend/api.h"
#include "base/shape.h"

namespace plait::ascend {

/// The most axes that an aclnn tensor may have.
constexpr int rank_limit = 8;

/// Elements in one of a recipe's buffers. Strides and the offset count elements, and are never
/// negative in a view that CANN gets.
struct View {
  int rank() const { return static_cast<int>(sizes.size()); }
  Expr offset_at(const Indices& indices) const { return offset + offset_of(indices, strides); }
  bool varies_along(int axis) const { return sizes[axis] != 1 && strides[axis] != 0; }
  bool is_dense() const;

  View permuted(const std::vector<int>& order) const;
  /// `size` positions along one axis.
  View narrowed(int axis, const Expr& start, const Expr& size) const;
  /// With a further axis, along which it repeats.
  View with_axis(int axis, const Expr& size = 1) const;
  /// The first position of an axis.
  View without_axis(int axis) const;
  /// With size 1 along the axes that it only repeats.
  View compacted() const;
  /// Repeats a single element, or the axes of size 1.
  View repeated(const Shape& shape) const;
  /// A dense view under another shape.
  View relabelled(const Shape& shape) const;
  View in_format(Format layout) const;

  int buffer = 0;
  DType dtype = DType::Float32;
  Shape sizes;
  Shape strides;
  Expr offset = 0;
  Format format = Format::ND;
};

using Views = std::vector<View>;

/// Views of one shape, with as few axes as all of them allow.
Views coalesced(Views views);

/// The elements of `source`'s buffer at `offset` as the `variables` vary, if that is by strides.
/// The strides may come out negative.
std::optional<View> strided(const View& source, Expr offset, const Indices& variables);

/// Does what `strided` does, but may make two axes of a divided variable. The order stays.
std::optional<View> strided_in_parts(const View& source, Expr offset, Indices variables);

}  // namespace plait::ascend
