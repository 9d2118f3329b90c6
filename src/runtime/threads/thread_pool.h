#pragma once

#include <cstdint>
#include <functional>

namespace plait {

/// Runs tasks `begin` up to `end`. No two threads have the same `thread` number at once.
using TaskRange = std::function<void(int64_t begin, int64_t end, int thread)>;

/// Runs tasks 0 up to `tasks` on the caller and at most `threads` - 1 workers of the process's
/// pool, in pieces of at least `grain` tasks, and rethrows the first exception.
///
/// Each thread starts on a contiguous share, which keeps its reads sequential, and then takes
/// pieces of the others' shares (work stealing). The caller never waits for a worker to arrive.
/// Concurrent callers get equal parts of the cores. Inside a ThreadTeamScope, that team takes the
/// place of the pool.
///
/// Once the caller has no task left, it calls any `poll` every few milliseconds until the other
/// threads have finished theirs. `poll` must not throw.
void parallel_for(int64_t tasks, int64_t grain, int threads, const TaskRange& run,
                  const std::function<void()>& poll = nullptr);

}  // namespace plait
