#pragma once

#include "backends/cpu/schedules.h"

namespace plait::cpu {

/// Gives nothing unless the one reduction of a Rows group is over windows that overlap or are
/// padded, with the channels last.
std::optional<ScheduledKernel> schedule_sliding_window(const kernel::Request& request,
                                                       const Target& target, const Node& reduction);

}  // namespace plait::cpu
