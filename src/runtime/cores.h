#pragma once

#include <optional>

namespace plait {

constexpr int maximum_threads = 1024;

/// The cores that this process may use, by its affinity mask and its cgroup's quota.
int available_cores();

/// `requested`, or else PLAIT_THREADS, or else the available cores.
int choose_thread_count(std::optional<int> requested);

}  // namespace plait
