#include "platform/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "plait/error.h"

namespace plait {
namespace {

std::string last_system_error() { return std::generic_category().message(errno); }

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

std::string InputFile::read_start(int64_t bytes) const {
  std::string contents(std::min(bytes, size_), '\0');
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

}  // namespace plait
