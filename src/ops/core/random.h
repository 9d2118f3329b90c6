#pragma once

#include "plait/random.h"

namespace plait::random {

/// If this is set, this thread's draws without a key advance it rather than the global state.
inline thread_local const Variable* scoped_state = nullptr;

/// A vector of states for independent streams. It takes one draw from the current stream.
Tensor split_stream(const Expr& streams);

/// Says which of several copies of a program this process is. They draw alike, so that their models
/// start alike, but dropout without a key gives each copy masks of its own.
void set_replica(int number);

/// Dropout in the type of `x`. The composite takes the key's two words, `x`, the chance to be kept
/// and the factor. It also gives the mask, so that its gradient never has to draw one.
Tensor drop_elements(const Tensor& x, double p, const std::optional<Tensor>& key);

/// The user's key, or else one from the current stream. `name` is the draw to blame.
Tensor key_or_next(const std::optional<Tensor>& key, std::string_view name);

/// The type that a distribution of floats is computed in.
DType working_type(DType dtype, std::string_view name);
/// A distribution's parameter, broadcast to the shape of the draw.
Tensor parameter(const Operand& value, DType dtype, const Shape& shape, std::string_view name);

}  // namespace plait::random
