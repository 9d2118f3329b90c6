#pragma once

#include "backends/gpu/stage_writer.h"

// How fused groups are spread over a GPU's threads. Where the best way depends on a symbolic size,
// a schedule writes a stage for each of a few buckets of sizes.

namespace plait::gpu {

KernelStages schedule_pointwise(const kernel::Request& request, const Target& target);
KernelStages schedule_rows(const kernel::Request& request, const Target& target);
KernelStages schedule_contraction(const kernel::Request& request, const Target& target);
/// For a contraction with packed weights.
KernelStages schedule_gemv(const kernel::Request& request, const Target& target);
KernelStages schedule_attention(const kernel::Request& request, const Target& target);
KernelStages schedule_scan(const kernel::Request& request, const Target& target);
KernelStages schedule_sort(const kernel::Request& request, const Target& target);
KernelStages schedule_scatter(const kernel::Request& request, const Target& target);

/// How many lanes fill a thread's widest load with the group's largest elements, or 1 if its body
/// is too long to spell out so often.
int lanes_for(const Function& body);

}  // namespace plait::gpu
