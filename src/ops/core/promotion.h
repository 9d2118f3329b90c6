#pragma once

#include <optional>
#include <string_view>

#include "graph/primitives.h"
#include "plait/types.h"

// How tensors and plain numbers come to one element type. `name` is the operator to blame.

namespace plait::ops {

/// A number becomes a tensor of rank 0: by default a bool, int64, float32 or complex64. An integer
/// that does not fit `dtype` is an error.
Tensor to_tensor(const Operand& operand, std::optional<DType> dtype = {});

/// The operands in their common type, each with its own shape.
Tensors promote(const std::vector<Operand>& operands, std::string_view name);
/// The same, but float32 if that type is an integer or bool.
Tensors promote_inexact(const std::vector<Operand>& operands, std::string_view name);

/// Integers and bools as float32, and anything else as it is.
Tensor inexact(const Tensor& x);
/// The same, but complex numbers and strings are an error.
Tensor as_real_float(const Tensor& x, std::string_view name);

}  // namespace plait::ops
