#pragma once

#include <span>

#include "runtime/execution/plan.h"
#include "runtime/memory/array.h"

// The arrays of a plan's KvCaches. Along its axis, such an array may be longer than its value,
// which is then its first part.

namespace plait {

/// The sizes of the value of a cache's output.
Sizes present_sizes(const Plan& plan, const KvCache& cache, const Sizes& symbols);

/// Gives each cache an output, unless it has one, and puts the input's value there, unless it lies
/// there already. Returns the symbols, with the capacities.
Sizes open_kv_caches(const Plan& plan, std::span<const Array> inputs, std::span<Array> outputs,
                     Sizes symbols, int threads);

}  // namespace plait
