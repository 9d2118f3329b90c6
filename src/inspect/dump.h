#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string_view>

#include "graph/node.h"

namespace plait {

/// Writes what one compilation does to a new folder under PLAIT_DUMP, if that is set.
class Dump {
 public:
  using Clock = std::chrono::steady_clock;

  static bool is_requested();

  Dump();

  bool is_enabled() const { return folder_.has_value(); }

  /// Writes a file whose name starts with a number, so that a listing shows the order of the calls.
  void numbered(std::string_view name, std::string_view contents);
  /// Prints `function` to a numbered file.
  void graph(std::string_view name, const Function& function);
  /// Adds a row to timings.tsv, with the milliseconds since `start`.
  void timing(std::string_view name, Clock::time_point start);

  /// Writes any other file. Several threads may call this function at once.
  void file(const std::string& name, std::string_view contents) const;

 private:
  std::optional<std::filesystem::path> folder_;
  int numbered_files_ = 0;
  std::string timings_;
};

}  // namespace plait
