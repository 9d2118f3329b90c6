#pragma once

#include "onnx/call.h"

// Inputs and attributes that must have a certain form, with an error that says which.

namespace plait::onnx {

Tensor input_of_rank(const Call& call, int position, int rank);
/// The result spells its sizes as `shape` does.
Tensor input_of_shape(const Call& call, int position, const Shape& shape);

/// Floats in the type that they are computed in.
Tensor computed_floats(const Tensor& x);

/// A required attribute that counts something of which there is at least one.
int64_t counting_attribute(Call& call, std::string_view name);

/// An integer input of one element as a size. It may change from call to call without a new
/// compile.
Expr changing_size(const Call& call, int position);

/// Integer positions along an axis of this size, as int64. Negative ones are moved past its end, so
/// that a lookup refuses them instead of counting from the back.
Tensor without_wrapping(const Tensor& places, const Expr& size);

/// Integers as int64. One outside [0, limit) is an error when the model runs.
Tensor checked_below(const Tensor& values, const Expr& limit);

}  // namespace plait::onnx
