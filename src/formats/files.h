#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

/// A regular file, open for reading. Its failures are FormatErrors that name the file.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  int64_t size() const { return size_; }
  void read(int64_t offset, std::span<std::byte> destination) const;
  std::string read_all() const;

  /// The whole file, mapped. Only the pages that are looked at take memory.
  std::string_view map();

 private:
  [[noreturn]] void fail_reading(std::string_view why) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  void* mapping_ = nullptr;
};

/// Throws a FormatError that says so if `start` is that of a Git LFS pointer.
void refuse_lfs_pointer(std::string_view start, std::string_view name);

/// Whether a file must survive a crash of the machine. Waiting for the disk is not worth it for one
/// that can be made again.
enum class Durability : uint8_t { Synced, Disposable };

/// Has `write` fill a temporary file, which then takes the place of `path` in one step.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path&)>& write,
                  Durability durability = Durability::Synced);

/// Replaces `path` by a file that holds `pieces`, one after another.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces,
                Durability durability = Durability::Synced);

/// The same, but `path` stays as it was unless `write_others` succeeds too.
void write_file_along_with(const std::filesystem::path& path, std::string_view contents,
                           const std::function<void()>& write_others);

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace plait
