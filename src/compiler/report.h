#pragma once

#include <string>
#include <vector>

#include "plait/model.h"
#include "runtime/executable.h"

// What a plan does and what it costs, for people.

namespace plait {

std::string describe_steps(const Plan& plan);
std::string describe_memory(const Plan& plan, const Sizes& symbols, int threads);

/// Runs once, and times each step.
std::vector<KernelProfile> profile_steps(const Executable& executable,
                                         std::span<const Array> inputs, const Sizes& symbols,
                                         int threads);

}  // namespace plait
