#include "formats/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "base/text.h"
#include "plait/error.h"

namespace plait {
namespace {

std::string last_system_error() { return std::generic_category().message(errno); }

/// Waits until a file or a folder is on the disk. On failure it returns false and leaves errno.
bool sync_to_disk(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool is_synced = fsync(descriptor) == 0;
  close(descriptor);
  return is_synced;
}

void fill_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces) {
  std::ofstream stream(path, std::ios::binary);
  for (const std::string_view piece : pieces) stream << piece;
  stream.close();
  if (!stream) throw std::system_error(errno, std::generic_category());
}

}  // namespace

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  if (path_.native().find('\0') != std::string::npos) fail_reading("the path has a NUL in it");
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0) fail_reading(last_system_error());
  if (S_ISDIR(status.st_mode)) fail_reading("it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) fail_reading("it is not a regular file");
  size_ = status.st_size;
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) fail_reading(last_system_error());
}

InputFile::~InputFile() {
  if (mapping_ != nullptr) munmap(mapping_, size_);
  close(descriptor_);
}

void InputFile::fail_reading(std::string_view why) const {
  fail<FormatError>("cannot read {}: {}", quote(path_.string()), why);
}

void InputFile::read(int64_t offset, std::span<std::byte> destination) const {
  while (!destination.empty()) {
    const ssize_t received = pread(descriptor_, destination.data(), destination.size(), offset);
    if (received < 0 && errno == EINTR) continue;
    if (received <= 0) fail_reading(received == 0 ? "it is truncated" : last_system_error());
    destination = destination.subspan(received);
    offset += received;
  }
}

std::string InputFile::read_all() const {
  std::string contents(size_, '\0');
  read(0, std::as_writable_bytes(std::span(contents)));
  return contents;
}

std::string_view InputFile::map() {
  if (size_ == 0) return {};
  if (mapping_ == nullptr) {
    void* mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (mapping == MAP_FAILED) fail_reading(last_system_error());
    mapping_ = mapping;
  }
  return {static_cast<const char*>(mapping_), static_cast<size_t>(size_)};
}

void refuse_lfs_pointer(std::string_view start, std::string_view name) {
  if (!start.starts_with("version https://git-lfs")) return;
  fail<FormatError>("{} is a Git LFS pointer, not the file itself: run `git lfs pull`", name);
}

void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path&)>& write,
                  Durability durability) {
  if (path.native().find('\0') != std::string::npos) {
    fail<ArgumentError>("cannot write {}: the path has a NUL in it", quote(path.string()));
  }
  const bool must_sync = durability == Durability::Synced;
  const std::filesystem::path temporary =
      path.parent_path() / text(".plait-{}-{}.part", getpid(), std::random_device()());
  try {
    write(temporary);
    if (must_sync && !sync_to_disk(temporary)) {
      throw std::system_error(errno, std::generic_category());
    }
    std::filesystem::rename(temporary, path);
    // The file is whole either way, and some file systems cannot sync a folder.
    if (must_sync) sync_to_disk(path.parent_path() / ".");
  } catch (const std::system_error& error) {
    unlink(temporary.c_str());
    fail<Error>("cannot write {}: {}", quote(path.string()), error.code().message());
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces,
                Durability durability) {
  const auto write = [&](const std::filesystem::path& temporary) { fill_file(temporary, pieces); };
  replace_file(path, write, durability);
}

void write_file_along_with(const std::filesystem::path& path, std::string_view contents,
                           const std::function<void()>& write_others) {
  replace_file(path, [&](const std::filesystem::path& temporary) {
    fill_file(temporary, {contents});
    write_others();
  });
}

}  // namespace plait
