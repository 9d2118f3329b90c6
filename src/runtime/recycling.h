#pragma once

#include "runtime/array.h"

namespace plait {

/// As `allocate`, but a large block is kept for a while after it is freed. A loop then gets the
/// same pages each time round, and does not pay for fresh ones.
Memory allocate_recycled(int64_t bytes);

}  // namespace plait
