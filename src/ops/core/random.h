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

}  // namespace plait::random
