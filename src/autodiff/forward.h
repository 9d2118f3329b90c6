#pragma once

#include "graph/node.h"
#include "plait/transforms.h"

namespace plait {

/// Runs `function` with a tangent beside each argument. Unset means zero.
Pushforward push_forward(const Function& function, const Tensors& arguments,
                         const Tensors& tangents);

}  // namespace plait
