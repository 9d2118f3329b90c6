#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace plait {

constexpr int maximum_threads = 1024;

/// The tightest CPU quota from the process's cgroup upwards, under version 1 or 2, in whole cores.
/// `root` is the folder that has /proc and /sys.
int cgroup_cores(const std::filesystem::path& root = "/");

/// The cores that this process may use, by its affinity mask and its cgroup's quota.
int available_cores();

/// Gives `requested`, or else PLAIT_THREADS, or else the available cores.
int choose_thread_count(std::optional<int> requested);

/// The size of the data cache of level 1, 2 or 3. Arm and some virtual machines report none.
std::optional<int64_t> data_cache_bytes(int level);

/// Whether the system offers AArch64's instructions for dot products of bytes, and for products of
/// their matrices.
bool has_neon_dot_product();
bool has_neon_matrix_product();

}  // namespace plait
