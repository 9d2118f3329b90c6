#pragma once

#include "graph/node.h"

namespace plait {

/// Adds one to the public compile_count().
void count_compilation();

}  // namespace plait
