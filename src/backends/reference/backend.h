#pragma once

#include "backends/backend.h"

namespace plait::reference {

/// Runs a whole graph as one step of a plan, in the interpreter.
std::shared_ptr<const Backend> make_backend();

}  // namespace plait::reference
