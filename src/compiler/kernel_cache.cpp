#include "compiler/kernel_cache.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/text.h"
#include "plait/error.h"
#include "platform/input_file.h"
#include "platform/output_file.h"
#include "platform/process.h"

// An entry is a checksum of its key and code, followed by the code.

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr int64_t default_capacity_bytes = int64_t{256} << 20;
constexpr std::string_view extension = ".kernel";

std::string checksum(const std::string& key, std::string_view compiled) {
  return digest(key + std::string(compiled));
}

fs::path path_in_environment(const char* name) { return environment_variable(name).value_or(""); }

}  // namespace

KernelCache KernelCache::from_environment() {
  const fs::path caches = path_in_environment("XDG_CACHE_HOME");
  const fs::path home = path_in_environment("HOME");
  fs::path base = path_in_environment("PLAIT_CACHE_DIR");
  if (base.empty() && caches.is_absolute()) base = caches / "plait";
  if (base.empty() && !home.empty()) base = home / ".cache" / "plait";
  // A folder of our own keeps users apart, and trimming away from anybody's other files.
  return {base.empty() ? base : base / text("kernels-{}", user_id()), default_capacity_bytes};
}

KernelCache::KernelCache(fs::path folder, int64_t capacity_bytes)
    : capacity_bytes_(capacity_bytes) {
  if (folder.empty() || build_id().empty()) return;
  // Entries are run as code, so nobody else may be able to put one there.
  if (make_private_folder(folder)) folder_ = std::move(folder);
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
