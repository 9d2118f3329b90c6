#pragma once

#include "backends/gpu/kernel_stages.h"

// What can be proved about the 64-bit integers that a stage computes from positions and sizes.

namespace plait::gpu {

/// Which instructions matter: those with effects, and what they are computed from.
std::vector<bool> find_live(const kernel::Kernel& code);

/// For each instruction, whether it is such an integer and fits 32 bits at these sizes. A GPU takes
/// several instructions for each step of 64-bit arithmetic.
std::vector<bool> find_narrow(const Stage& stage, const Sizes& symbols);

/// For each scalar integer and each pointer, a power of two that divides it, given the one that
/// divides the addresses of the buffers.
std::vector<int64_t> find_divisors(const kernel::Kernel& code, int64_t buffer_divisor);

}  // namespace plait::gpu
