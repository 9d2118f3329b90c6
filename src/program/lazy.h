#pragma once

#include "graph/node.h"

namespace plait {

/// The elements of a tensor, computed now if need be. They live as long as the tensor does.
const Array& elements_of(const Tensor& tensor);

}  // namespace plait
