#pragma once

#include "graph/node.h"

// A batched tensor is told from a plain one by its rank: it has one more axis, in front.

namespace plait {

/// `function` for each position of a batch of `size`. An output stays plain if all that it depends
/// on is. The function's inputs may be any tensors of its graph.
Tensors batch(const Function& function, const Tensors& arguments, const Expr& size);

/// The same, with the plain outputs repeated.
Tensors batch_all(const Function& function, const Tensors& arguments, const Expr& size);

}  // namespace plait
