#pragma once

#include <vector>

#include "plait/tensor.h"

// Finding elements in a table of keys.

namespace plait::onnx {

/// For each element of `x`, the last position in the vector `keys` that holds it, or -1. NaN
/// matches NaN. Keys that are strings must be a constant.
Tensor position_among(const Tensor& x, const Tensor& keys);

/// A constant vector.
template <class Element>
Tensor constant_list(const std::vector<Element>& elements) {
  return Tensor({std::ssize(elements)}, elements);
}

}  // namespace plait::onnx
