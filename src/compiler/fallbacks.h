#pragma once

#include <set>
#include <string>

#include "runtime/execution/executable.h"

namespace plait {

/// Tells the user about the work that plans for a device leave to the CPU.
class FallbackReporter {
 public:
  explicit FallbackReporter(bool is_strict) : is_strict_(is_strict) {}

  /// Gives one warning for all reasons that are new to this reporter. A strict reporter throws
  /// instead.
  void report(const Executable& executable);

 private:
  bool is_strict_;
  std::set<std::string> reported_;
};

}  // namespace plait
