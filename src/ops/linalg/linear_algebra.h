#pragma once

#include <optional>
#include <string_view>

#include "graph/primitives.h"
#include "plait/linear_algebra.h"

namespace plait::ops {

constexpr std::string_view pack_panels_name = "pack_panels";

/// The attributes of the composite "pack_panels".
struct PanelShape {
  int width;
  int group;
};
inline std::string to_string(const PanelShape& panel) {
  return text("{}x{}", panel.width, panel.group);
}

/// Turns [batch..., k, n] into [batch..., n / width, k, width], with zeros after the last column,
/// so that a contraction reads its right operand in one stream. With a `group`, which divides k,
/// that many rows become one, in which the elements of each column are adjacent.
Tensor pack_panels(const Tensor& matrix, int width, int group = 1);
/// Undoes `pack_panels`, given a tensor that equals its result.
Tensor unpack_panels(const Node& packing, const Tensor& panels);

/// The products of a mixture of experts. Each row of `x` [rows, in] is multiplied by the matrices
/// of `weights` that its row of `choices` [rows, k] names, which gives [rows, k, out]. `weights` is
/// [groups, in, out], or if transposed [groups, out, in], and `bias` is [groups, out].
Tensor grouped_matmul(const Tensor& x, const Tensor& weights, const Tensor& choices,
                      const std::optional<Tensor>& bias, bool is_transposed);

/// The matrices of such products, which need not lie in memory as floats.
struct GroupMatrices {
  Expr groups;
  /// Gives the [in, out] matrix of one group, whose number is an int64 of rank 0.
  std::function<Tensor(const Tensor& group)> matrix_of;
};
Tensor grouped_matmul(const Tensor& x, const GroupMatrices& weights, const Tensor& choices,
                      const std::optional<Tensor>& bias);

}  // namespace plait::ops
