#pragma once

#include <string_view>

#include "graph/primitives.h"
#include "plait/linear_algebra.h"

namespace plait::ops {

constexpr std::string_view pack_panels_name = "pack_panels";

/// The attributes of that composite.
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
/// Undoes such a composite, given a tensor that equals its result.
Tensor unpack_panels(const Node& packing, const Tensor& panels);

}  // namespace plait::ops
