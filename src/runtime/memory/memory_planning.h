#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/execution/plan.h"
#include "runtime/execution/row_tiles.h"

namespace plait {

/// A plan's sizes worked out for particular values of its symbols.
struct Placement {
  struct Work {
    int64_t tasks = 0;
    /// The fewest tasks that are worth handing to another thread.
    int64_t grain = 1;
    double floating_point_operations = 0;
    /// How many tasks may run between two polls for a cancellation. 0 if the launch is too short to
    /// need any.
    int64_t tasks_per_poll = 0;
  };

  struct Launching {
    int step = 0;
    Work work = {};
    std::optional<RowTileLaunch> tile = std::nullopt;
  };

  /// The temporaries, and then scratch for each of the host's threads or for one device.
  int64_t arena_bytes(int threads, bool is_on_device) const;

  /// For each buffer. The offset of a temporary is into the arena, and that of a window into the
  /// buffer that it is ultimately a part of.
  std::vector<int64_t> bytes;
  std::vector<int64_t> offsets;
  /// In order. A step has one, unless it is tiled.
  std::vector<Launching> launches;
  int64_t temporary_bytes = 0;
  int64_t scratch_bytes_per_thread = 0;
};

/// Such a plan cannot be placed before it runs.
bool binds_symbols(const Plan& plan);

void bind_threads(const Plan& plan, Sizes& symbols, int threads);

/// The buffer itself, or the outermost one that it is a window into.
int owner_of(const Plan& plan, int buffer);

/// Temporaries that are not live at the same time share memory.
/// A cache whose capacity is not among the symbols has no room to spare.
Placement place(const Plan& plan, Sizes symbols, int threads);

/// Needs only the bytes of the step's own buffers.
Placement::Work divide_work(const Step& step, const Placement& placement,
                            std::span<const int64_t> symbols);

/// The size of everything that a step reads and writes.
double bytes_touched(const Step& step, const Placement& placement);

}  // namespace plait
