#pragma once

#include "onnx/call.h"

// Checks and conversions that several families of operators apply to their inputs.

namespace plait::onnx {

/// The first input, which must have a float type.
const Tensor& float_input(const Call& call);

/// Runs `function` in float32 for a half type and in float64 for integers, and converts back.
Tensor through_floats(const Tensor& x, const std::function<Tensor(const Tensor&)>& function);

/// An input of one integer as a formula, which must be at least `lowest`.
Expr single_size_input(const Call& call, int position, int64_t lowest);

/// An input of one number as a float64 of rank 0.
Tensor single_real_input(const Call& call, int position);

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
