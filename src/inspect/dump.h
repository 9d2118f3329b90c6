#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "graph/node.h"

namespace plait {

/// Writes the stages of one compilation to a new folder under PLAIT_DUMP, if that is set.
class Dump {
 public:
  Dump();

  bool is_enabled() const { return folder_.has_value(); }

  /// These number their files in the order of the calls.
  void stage(std::string_view name, std::string_view contents);
  void stage(std::string_view name, const Function& function);

  /// Safe to call from several threads.
  void file(const std::string& name, std::string_view contents) const;

 private:
  std::optional<std::filesystem::path> folder_;
  int stages_ = 0;
};

}  // namespace plait
