#pragma once

#include <cstdint>
#include <optional>

#include "plait/error.h"

// The host's memory for tensors, weights and the working memory of calls, in the whole process.
// Graphs and machine code are not counted.

namespace plait {

/// In bytes, including what is kept for the next call.
PLAIT_API int64_t memory_in_use();

/// An allocation that would pass it first releases what is kept, and then throws Error.
PLAIT_API void set_memory_limit(std::optional<int64_t> bytes);

/// Gives back what is only kept for later calls, on the host and on devices.
PLAIT_API void release_memory();

}  // namespace plait
