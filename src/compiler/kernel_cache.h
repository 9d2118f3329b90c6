#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace plait {

/// Compiled kernels and plans on disk, shared by a user's processes. The cache never fails:
/// whatever goes wrong is a miss.
class KernelCache {
 public:
  /// Opens the cache in PLAIT_CACHE_DIR, or else in the user's cache folder.
  static KernelCache from_environment();
  /// An empty path gives a cache that holds nothing.
  KernelCache(std::filesystem::path folder, int64_t capacity_bytes);

  /// The key of a kernel with this identity, as compiled by this build of Plait.
  static std::string key_of(std::string_view identity);

  std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, std::string_view compiled) const;
  /// Trimming lists the whole cache, so only one store in 256 pays for it. Keys are hashes.
  static bool is_trim_due_after(const std::string& key) { return key.starts_with("00"); }
  /// Removes what killed writers left, and the entries used longest ago until the rest fit the
  /// capacity.
  void trim() const;

 private:
  std::filesystem::path folder_;
  int64_t capacity_bytes_;
};

}  // namespace plait
