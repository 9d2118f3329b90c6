#pragma once

#include "graph/node.h"
#include "plait/transforms.h"

// The transforms of closed functions, besides reverse mode.

namespace plait {

// A batched tensor is told from a plain one by its rank: it has one more axis, in front.

/// Applies `function` to each position of a batch of `size`. An output stays plain if all that it
/// depends on is. The function's inputs may be any tensors of its graph.
Tensors batch(const Function& function, const Tensors& arguments, const Expr& size);

/// Does what `batch` does, and repeats the plain outputs along the batch axis.
Tensors batch_all(const Function& function, const Tensors& arguments, const Expr& size);

/// Runs `function` with a tangent beside each argument. Unset means zero.
Pushforward push_forward(const Function& function, const Tensors& arguments,
                         const Tensors& tangents);

}  // namespace plait
