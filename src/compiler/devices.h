#pragma once

#include <memory>
#include <string_view>

#include "backends/backend.h"
#include "plait/device.h"

namespace plait {

/// Where and how to run.
struct DeviceChoice {
  /// Tells choices apart.
  std::string key() const;

  std::string name;
  DeviceOptions options = {};
};

/// These two throw ArgumentError, with the cause, for a device that is not there.
std::shared_ptr<const Backend> backend_for(const DeviceChoice& choice);
/// Null for the devices that use the host's memory.
Device* device_named(std::string_view name);

std::string name_of(const Device* device);

/// A GPU that holds one of the tensors, or any that they are still to be computed from.
Device* device_holding(const Tensors& tensors);

/// Until then, no tensor can be on one.
bool is_any_gpu_open();

/// That of this thread's innermost DeviceScope.
const std::optional<DeviceChoice>& scoped_device();

}  // namespace plait
