#pragma once

#include "plait/random.h"

namespace plait::random {

/// Dropout in the type of `x`. The composite takes the key's two words, `x`, the chance to be kept
/// and the factor. It also gives the mask, so that its gradient never has to draw one.
Tensor drop_elements(const Tensor& x, double p, const std::optional<Tensor>& key);

}  // namespace plait::random
