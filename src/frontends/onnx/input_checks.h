#pragma once

#include "frontends/onnx/call.h"

// Inputs and attributes that must have a certain form, with an error that says which.

namespace plait::onnx {

Tensor input_of_rank(const Call& call, int position, int rank);
/// The result spells its sizes as `shape` does.
Tensor input_of_shape(const Call& call, int position, const Shape& shape);

/// The first input, which must have a float type.
const Tensor& float_input(const Call& call);

/// Runs `function` in float32 for a half type and in float64 for integers, and converts back.
Tensor through_floats(const Tensor& x, const std::function<Tensor(const Tensor&)>& function);

/// An input of one integer as a formula, which must be at least `lowest`.
Expr single_size_input(const Call& call, int position, int64_t lowest);

/// An input of one size that is expected to differ in each call, and so never causes a compile.
Expr changing_size(const Call& call, int position);

/// The lengths of the pieces of a split. Unlike Plait's own, ONNX's has no -1 for the rest.
Shape checked_lengths(Shape lengths);

/// An input of one number as a float64 of rank 0.
Tensor single_real_input(const Call& call, int position);

/// Floats in the type that they are computed in.
Tensor computed_floats(const Tensor& x);

/// A required attribute that counts something of which there is at least one.
int64_t counting_attribute(Call& call, std::string_view name);

}  // namespace plait::onnx
