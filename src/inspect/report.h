#pragma once

#include <string>
#include <vector>

#include "plait/jit.h"
#include "runtime/execution/executable.h"

// What a plan does and what it costs, for people.

namespace plait {

std::string describe_steps(const Executable& executable);

/// The steps, and the memory that they take.
std::string describe(const Executable& executable, const Sizes& symbols, int threads);

/// Runs once, and times each step and each thread's part in it.
std::vector<KernelProfile> profile_steps(const Executable& executable,
                                         std::span<const Array> inputs, const Sizes& symbols,
                                         int threads);

}  // namespace plait
