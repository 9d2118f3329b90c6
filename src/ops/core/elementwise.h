#pragma once

#include <limits>

#include "graph/primitives.h"
#include "plait/elementwise.h"

// What the elementwise operators are built from.

namespace plait::ops {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The operands broadcast, and must have one element type. `name` is the operator to blame.
Tensor elementwise(MapOp op, const Tensors& operands, std::string_view name = {});

/// As `astype`, but a complex number converts to its real part.
Tensor cast(const Tensor& x, DType dtype);

/// A half type as float32, and anything else as it is.
Tensor widen(const Tensor& x);

/// Runs `function` in float32 if `x` has a half type, and rounds once at the end.
Tensor widened(const Tensor& x, const std::function<Tensor(const Tensor&)>& function);

/// A function of real numbers that brings its own derivative. Neither sees a half type.
Tensor with_slope(std::string_view name, const Tensor& x, Tensor (*value)(const Tensor& x),
                  Tensor (*slope)(const Tensor& x, const Tensor& result));

/// A polynomial by Horner's rule. The coefficients start with the constant.
Tensor polynomial(const Tensor& x, const std::vector<double>& coefficients);

/// The result has the element type of `base`, whatever that of `exponent` is.
Tensor power(const Tensor& base, const Tensor& exponent);

}  // namespace plait::ops
