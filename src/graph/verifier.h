#pragma once

#include <string_view>

#include "graph/node.h"

namespace plait {

/// Checks that each node's operands fit its operation, and throws an Error that blames `pass` if
/// not. Kernels trust these rules for their memory accesses.
void verify(const Function& function, std::string_view pass);

}  // namespace plait
