#include "compiler/kernel_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "base/text.h"
#include "plait/error.h"
#include "platform/build_id.h"
#include "platform/input_file.h"
#include "platform/output_file.h"

// An entry is a checksum of its key and code, followed by the code.

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr int64_t default_capacity_bytes = int64_t{256} << 20;
constexpr std::string_view extension = ".kernel";

std::string checksum(const std::string& key, std::string_view compiled) {
  return digest(key + std::string(compiled));
}

/// Entries are run as code, so nobody else may be able to put one there.
bool is_private(const fs::path& folder) {
  struct stat status{};
  return stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

fs::path setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

KernelCache KernelCache::from_environment() {
  fs::path base = setting("PLAIT_CACHE_DIR");
  if (base.empty() && setting("XDG_CACHE_HOME").is_absolute()) {
    base = setting("XDG_CACHE_HOME") / "plait";
  }
  if (base.empty() && !setting("HOME").empty()) base = setting("HOME") / ".cache" / "plait";
  // A folder of our own keeps users apart, and trimming away from anybody's other files.
  return {base.empty() ? base : base / text("kernels-{}", geteuid()), default_capacity_bytes};
}

KernelCache::KernelCache(fs::path folder, int64_t capacity_bytes)
    : capacity_bytes_(capacity_bytes) {
  if (folder.empty() || build_id().empty()) return;
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  if (is_private(folder)) folder_ = std::move(folder);
}

std::string KernelCache::key_of(std::string_view identity) {
  return digest(build_id() + std::string(identity));
}

std::optional<std::string> KernelCache::find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = folder_ / (key + std::string(extension));
  try {
    const InputFile file(path);
    if (file.size() > capacity_bytes_) return std::nullopt;
    const std::string entry = file.read_all();
    std::string compiled = entry.substr(std::min(entry.size(), digest("").size()));
    if (!entry.starts_with(checksum(key, compiled))) return std::nullopt;
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return compiled;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void KernelCache::store(const std::string& key, std::string_view compiled) const {
  if (folder_.empty()) return;
  try {
    write_file(folder_ / (key + std::string(extension)), {checksum(key, compiled), compiled},
               Durability::Disposable);
  } catch (const Error&) {
    return;  // The next process compiles it again.
  }
}

void KernelCache::trim() const {
  if (folder_.empty()) return;
  remove_abandoned_files(folder_);
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> entries;
  int64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code vanished;
    const auto size = static_cast<int64_t>(entry->file_size(vanished));
    if (vanished) continue;
    entries.emplace_back(entry->last_write_time(vanished), size, entry->path());
    total += size;
  }
  std::ranges::sort(entries);
  for (const auto& [time, size, path] : entries) {
    if (total <= capacity_bytes_) break;
    fs::remove(path, error);
    total -= size;
  }
}

}  // namespace plait
