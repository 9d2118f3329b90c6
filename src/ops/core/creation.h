#pragma once

#include <string_view>

#include "graph/primitives.h"
#include "plait/creation.h"

namespace plait::ops {

/// A tensor of rank 0 with the element type of `like`.
Tensor scalar_like(const Tensor& like, double value);
Tensor zeros_of(const TensorType& type);

/// An int64 tensor of rank 0.
Tensor size_value(const Expr& size);
/// An int64 tensor of rank 1.
Tensor size_list(const Shape& sizes);

/// A user's shape, which must have no negative size. `name` is the operator to blame.
Shape checked_shape(const SizeList& sizes, std::string_view name);
/// The value of an operand that is a plain integer or a size.
std::optional<Expr> plain_integer(const Operand& operand);
/// An integer operand as int64. A uint64 beyond that range saturates, so that it stays out of
/// range.
Tensor as_int64(const Operand& operand, std::string_view name);

/// Each element's position along `axis`, as int64.
Tensor positions(const Shape& shape, int axis);
Tensor integer_range(const Expr& start, const Expr& stop, int64_t step);

}  // namespace plait::ops
