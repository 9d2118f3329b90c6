#pragma once

#include <vector>

#include "plait/tensor.h"

// Finding elements in a table of keys.

namespace plait::onnx {

/// For each element of `x`, the last position in the vector `keys` that holds it, or -1. NaN
/// matches NaN. Keys that are strings must be a constant.
Tensor position_among(const Tensor& x, const Tensor& keys);

/// Equality under which all NaNs are one value.
Tensor is_same_value(const Tensor& x, const Tensor& y);

/// A constant vector.
template <class Element>
Tensor constant_list(const std::vector<Element>& elements) {
  return Tensor({std::ssize(elements)}, elements);
}

}  // namespace plait::onnx
