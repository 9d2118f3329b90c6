#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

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
  /// Reads the first `bytes`, or as many as there are.
  std::string read_start(int64_t bytes) const;
  std::string read_all() const { return read_start(size_); }

  /// Maps the whole file. Only the pages that are looked at take memory.
  std::string_view map();

 private:
  [[noreturn]] void fail_reading(std::string_view why) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  void* mapping_ = nullptr;
};

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace plait
