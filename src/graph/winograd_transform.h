#pragma once

#include <optional>
#include <string_view>

#include "graph/node.h"

namespace plait {

constexpr std::string_view winograd_transform_name = "winograd_transform";

/// Multiplies each line along `axis` by a small constant matrix. It is a composite that fuses: a
/// kernel computes all elements of a line together, spelled out and without the zeros of the
/// matrix.
struct WinogradTransform {
  static std::optional<WinogradTransform> of(const Node& node);

  Tensor operator()(const Tensor& source) const;

  int axis;
  std::vector<std::vector<double>> matrix;
};
std::string to_string(const WinogradTransform& transform);

/// A WinogradTransform along `axis` - 1 and then `axis` that is a fast way to a sum of products. It
/// carries the factors of that sum, for the kernel to turn to where the transform has lost a result
/// to rounding.
struct CheckedWinogradTransform {
  /// The composite's operands. The first is the transform of the terms along the first of the two
  /// axes.
  enum Operand : uint8_t { Source, Terms, Margin, Left, Right };

  Tensor operator()(const Tensor& terms) const;

  WinogradTransform transform;
  /// A formula of the position in the result, which is negative for an element that nobody reads.
  Expr margin;
  /// Both have the axes of the result, and then those that are summed over.
  Tensor left;
  Tensor right;
};

inline bool is_winograd_transform(const Node& node) {
  return as_composite(node.result(), winograd_transform_name) != nullptr;
}
inline bool is_checked_winograd_transform(const Node& node) {
  return is_winograd_transform(node) && node.inputs.size() > 1;
}

}  // namespace plait
