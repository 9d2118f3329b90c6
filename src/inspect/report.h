#pragma once

#include <string>
#include <vector>

#include "plait/jit.h"
#include "runtime/execution/executable.h"

// These functions tell people what a plan does and what it costs.

namespace plait {

std::string describe_steps(const Executable& executable);

/// Describes the steps, and the memory that they take.
std::string describe(const Executable& executable, const Sizes& symbols, int threads);

/// Runs once, and times each step and each thread's part in it.
std::vector<KernelProfile> profile_steps(const Executable& executable,
                                         std::span<const Array> inputs, const Sizes& symbols,
                                         int threads);

}  // namespace plait
