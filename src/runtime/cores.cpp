#include "runtime/cores.h"

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "base/text.h"
#include "plait/error.h"

namespace plait {
namespace {

int cores_in_quota(std::istream& quota_file, std::istream& period_file) {
  int64_t quota = 0;
  int64_t period = 0;
  // No limit is written as "max" or as -1.
  if (!(quota_file >> quota) || !(period_file >> period) || quota <= 0 || period <= 0) {
    return maximum_threads;
  }
  return static_cast<int>(std::min<int64_t>((quota + period - 1) / period, maximum_threads));
}

/// The tightest quota from the process's cgroup up to the root.
int cgroup_cores() {
  std::ifstream legacy_quota("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
  std::ifstream legacy_period("/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  int cores = cores_in_quota(legacy_quota, legacy_period);
  std::ifstream membership("/proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::string group = line.substr(3);; group.resize(group.rfind('/'))) {
      std::ifstream limit("/sys/fs/cgroup" + group + "/cpu.max");
      cores = std::min(cores, cores_in_quota(limit, limit));
      if (group.empty()) break;
    }
  }
  return cores;
}

}  // namespace

int available_cores() {
  static const int quota = cgroup_cores();
  cpu_set_t mask;
  const int cores = sched_getaffinity(0, sizeof(mask), &mask) == 0
                        ? CPU_COUNT(&mask)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(cores, 1, quota);
}

int choose_thread_count(std::optional<int> requested) {
  const auto is_valid = [](int threads) { return threads >= 1 && threads <= maximum_threads; };
  if (requested) {
    if (is_valid(*requested)) return *requested;
    fail<ArgumentError>("threads must be from 1 to {}, not {}", maximum_threads, *requested);
  }
  const char* variable = std::getenv("PLAIT_THREADS");
  const std::string setting = variable != nullptr ? variable : "";
  if (setting.empty()) return available_cores();
  int threads = 0;
  const char* end = setting.data() + setting.size();
  if (std::from_chars(setting.data(), end, threads).ptr == end && is_valid(threads)) return threads;
  fail<ArgumentError>("PLAIT_THREADS must be a number from 1 to {}, not {}", maximum_threads,
                      quote(setting));
}

}  // namespace plait
