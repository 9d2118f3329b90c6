#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "backends/backend.h"
#include "plait/device.h"
#include "runtime/execution/executable.h"

namespace plait {

/// A device by name, with the options to run on it.
struct DeviceChoice {
  /// Gives a text that differs between any two choices that compile differently.
  std::string key() const;

  std::string name;
  DeviceOptions options = {};
};

/// `backend_for` and `device_named` throw ArgumentError, with the cause, for a device that is not
/// there.
std::shared_ptr<const Backend> backend_for(const DeviceChoice& choice);
/// Gives null for the devices that use the host's memory.
Device* device_named(std::string_view name);

std::string name_of(const Device* device);

/// Finds a GPU that holds one of the tensors, or any that they are still to be computed from.
Device* device_holding(const Tensors& tensors);

/// Whether any GPU has been opened. Until one has, callers need not search a graph for tensors on a
/// device.
bool is_any_gpu_open();

/// The device of this thread's innermost DeviceScope, if there is one.
const std::optional<DeviceChoice>& scoped_device();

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
