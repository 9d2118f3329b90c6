#pragma once

#include <optional>
#include <string_view>

#include "graph/node.h"

namespace plait {

constexpr std::string_view mix_name = "mix";

/// Multiplies each line along `axis` by a small constant matrix. It is a composite that fuses: a
/// kernel computes all elements of a line together, spelled out and without the zeros of the
/// matrix.
struct Mix {
  static std::optional<Mix> of(const Node& node);

  Tensor operator()(const Tensor& source) const;

  int axis;
  std::vector<std::vector<double>> matrix;
};

inline bool is_mix(const Node& node) { return as_composite(node.result(), mix_name) != nullptr; }

}  // namespace plait
