#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/plan.h"

namespace plait {

/// A plan's sizes worked out for particular values of its symbols.
struct Placement {
  struct Work {
    int64_t tasks = 0;
    /// The fewest tasks that are worth handing to another thread.
    int64_t grain = 1;
  };

  /// For each buffer. Only temporaries have an offset, which is into the arena.
  std::vector<int64_t> bytes;
  std::vector<int64_t> offsets;
  /// For each step.
  std::vector<Work> work;
  int64_t temporary_bytes = 0;
  int64_t scratch_bytes_per_thread = 0;
};

/// Such a plan cannot be placed before it runs.
bool binds_symbols(const Plan& plan);

/// Temporaries that are not live at the same time share memory.
Placement place(const Plan& plan, std::span<const int64_t> symbols);

/// Needs only the bytes of the step's own buffers.
Placement::Work divide_work(const Step& step, const Placement& placement,
                            std::span<const int64_t> symbols);

/// The size of everything that a step reads and writes.
double bytes_touched(const Step& step, const Placement& placement);

}  // namespace plait
