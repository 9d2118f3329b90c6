#pragma once

#include <optional>
#include <string>

#include "plait/operand.h"

// Sums of products. The operands are promoted to one element type, in which integers are exact or
// wrap.

namespace plait {

/// As NumPy's: vectors are promoted to matrices, and batch axes broadcast. A `dtype` is the type to
/// multiply and sum in, such as int32 for bytes.
PLAIT_API Tensor matmul(const Tensor& left, const Tensor& right, std::optional<DType> dtype = {});

/// Sums over the last `axes` axes of `left` and the first of `right`.
PLAIT_API Tensor tensordot(const Tensor& left, const Tensor& right, int64_t axes = 2);
/// Sums over the listed pairs of axes.
PLAIT_API Tensor tensordot(const Tensor& left, const Tensor& right, const Axes& left_axes,
                           const Axes& right_axes);

/// The sum of conj(left) * right along `axis`. The other axes broadcast.
PLAIT_API Tensor vecdot(const Tensor& left, const Tensor& right, int64_t axis = -1);

/// The matrix of all products of two vectors' elements.
PLAIT_API Tensor outer(const Tensor& left, const Tensor& right);

/// Einstein's notation as NumPy reads it, such as "...ij,...jk->...ik".
PLAIT_API Tensor einsum(const std::string& equation, const Tensors& operands);

}  // namespace plait
