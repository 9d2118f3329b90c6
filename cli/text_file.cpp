#include <fmt/format.h>

#include <cerrno>
#include <fstream>

#include "commands.h"

namespace plait::cli {
namespace {

void write_in_mode(const std::string& path, std::string_view contents, std::ios::openmode mode) {
  std::ofstream stream(path, mode | std::ios::binary);
  if (stream) {
    stream << contents;
    stream.close();
  }
  if (stream) return;
  throw Error(fmt::format("cannot write {:?}: {}", path, std::generic_category().message(errno)));
}

}  // namespace

void check_writable(const std::string& path) {
  std::error_code ignored;
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
  write_in_mode(path, "", std::ios::app);
  if (!existed) std::filesystem::remove(path, ignored);
}

void write_text(const std::string& path, std::string_view contents) {
  write_in_mode(path, contents, std::ios::trunc);
}

}  // namespace plait::cli
