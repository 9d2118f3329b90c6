#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "plait/tensor.h"

// Branches and loops inside a compiled program. Their functions are traced, not run, and may use
// the tensors and Variables around them.

namespace plait {

/// Runs one of the two on `operands`, as the one element of `condition` says. Their results must
/// have the same types and shapes.
PLAIT_API Tensors cond(const Tensor& condition, const TensorFunction& if_true,
                       const TensorFunction& if_false, const Tensors& operands = {});

/// Replaces `initial` by `body` of it for as long as `condition` of it is true. With
/// `max_iterations`, it stops after that many rounds, and can be differentiated in reverse.
PLAIT_API Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                             const TensorFunction& body, const Tensors& initial,
                             std::optional<int64_t> max_iterations = std::nullopt);

}  // namespace plait
