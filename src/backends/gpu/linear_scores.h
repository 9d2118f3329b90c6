#pragma once

#include "graph/node.h"

// The score functions of attention that a library can be told about.

namespace plait::gpu {

/// Such a bias leaves nothing of a score, as the lowest finite number does. Being a power of two,
/// it survives the library's own scaling exactly.
constexpr double absorbing_bias = -0x1p100;

/// products * scale + bias, or -inf where a key is hidden. The tensors have the scores' shape.
struct LinearScore {
  static std::optional<LinearScore> of(const Composite& attention, const Tensors& extras);

  /// Exporters scale the queries and the keys themselves. This takes such a factor over.
  Tensor absorb_scale(const Tensor& operand);

  double scale = 1;
  /// The bias is float32.
  std::optional<Tensor> bias = std::nullopt;
  /// The keys that all queries may see. A bias alone would not hide a key that is NaN.
  std::optional<Tensor> shown_keys = std::nullopt;
  bool is_causal = false;
};

/// True where a key does not come after its query.
Tensor causal_mask(const Shape& scores);

/// False only if maps of views show that it does not.
bool may_vary_along(const Tensor& tensor, int axis);

}  // namespace plait::gpu
