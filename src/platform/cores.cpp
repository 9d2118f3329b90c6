#include "platform/cores.h"

#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "base/text.h"
#include "plait/error.h"
#include "platform/process.h"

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

int cores_of_group(const std::filesystem::path& folder) {
  std::ifstream limit(folder / "cpu.max");
  std::ifstream legacy_quota(folder / "cpu.cfs_quota_us");
  std::ifstream legacy_period(folder / "cpu.cfs_period_us");
  return std::min(cores_in_quota(limit, limit), cores_in_quota(legacy_quota, legacy_period));
}

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

/// A path in mountinfo has three octal digits after a backslash for a space or a backslash.
std::string unescape_mount_path(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
    const auto code = std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8);
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

/// A place where a hierarchy that may limit the CPU is mounted.
struct CgroupMount {
  bool is_unified;
  /// The group at the top of the mount. In a container, that is often the container's own.
  std::filesystem::path top;
  std::filesystem::path folder;
};

std::vector<CgroupMount> cgroup_mounts(const std::filesystem::path& root) {
  std::vector<CgroupMount> mounts;
  std::ifstream table(root / "proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    const size_t separator = line.find(" - cgroup");
    if (separator == std::string::npos) continue;
    const bool is_unified = line.substr(separator).starts_with(" - cgroup2 ");
    if (!is_unified && !lists_cpu(line.substr(line.rfind(' ') + 1))) continue;
    std::string skipped;
    std::string top;
    std::string folder;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> folder;
    mounts.push_back({is_unified, unescape_mount_path(top), unescape_mount_path(folder)});
  }
  return mounts;
}

int cores_in_mount(const std::filesystem::path& root, const CgroupMount& mount,
                   const std::filesystem::path& group) {
  std::filesystem::path folder = root / mount.folder.relative_path();
  const std::filesystem::path descent = group.lexically_relative(mount.top);
  if (descent.empty() || *descent.begin() == "..") {
    // A container may name its groups otherwise than its mount does, whose top is then its own.
    const bool is_standard = mount.folder.native().starts_with("/sys/fs/cgroup");
    return is_standard ? cores_of_group(folder) : maximum_threads;
  }
  int cores = cores_of_group(folder);
  for (const std::filesystem::path& child : descent) {
    cores = std::min(cores, cores_of_group(folder /= child));
  }
  return cores;
}

}  // namespace

int cgroup_cores(const std::filesystem::path& root) {
  const std::vector<CgroupMount> mounts = cgroup_mounts(root);
  int cores = maximum_threads;
  std::ifstream membership(root / "proc/self/cgroup");
  // Each line is number:controllers:group, and version 2 lists no controllers.
  for (std::string number, controllers, group; std::getline(membership, number, ':') &&
                                               std::getline(membership, controllers, ':') &&
                                               std::getline(membership, group);) {
    for (const CgroupMount& mount : mounts) {
      if (mount.is_unified ? controllers.empty() : lists_cpu(controllers)) {
        cores = std::min(cores, cores_in_mount(root, mount, group));
      }
    }
  }
  return cores;
}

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
  const std::string setting = environment_variable("PLAIT_THREADS").value_or("");
  if (setting.empty()) return available_cores();
  int threads = 0;
  const char* end = setting.data() + setting.size();
  if (std::from_chars(setting.data(), end, threads).ptr == end && is_valid(threads)) return threads;
  fail<ArgumentError>("PLAIT_THREADS must be a number from 1 to {}, not {}", maximum_threads,
                      quote(setting));
}

std::optional<int64_t> data_cache_bytes(int level) {
  const int64_t bytes = sysconf(level == 1   ? _SC_LEVEL1_DCACHE_SIZE
                                : level == 2 ? _SC_LEVEL2_CACHE_SIZE
                                             : _SC_LEVEL3_CACHE_SIZE);
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

bool has_neon_dot_product() {
#if defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

bool has_neon_matrix_product() {
#if defined(__aarch64__)
  // The headers of an old system lack HWCAP2_I8MM.
  constexpr uint64_t i8mm = 1U << 13;
  return (getauxval(AT_HWCAP2) & i8mm) != 0;
#else
  return false;
#endif
}

}  // namespace plait
