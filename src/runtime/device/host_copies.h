#pragma once

#include "runtime/device/device.h"

namespace plait {

/// The host's copies of a device's buffers, for the steps of a plan that the CPU runs. Those steps
/// share them, and a value that only they read never goes to the device.
class HostCopies {
 public:
  HostCopies(const Plan& plan, Device* device);

  /// Calls `work` with the host's addresses for a step's arguments, which are the `bytes` at
  /// `addresses` on the device.
  void run(int position, std::byte* const* addresses, const Sizes& bytes,
           const std::function<void(std::byte* const*)>& work);

  /// Drops the copies that are no longer needed after a step, whether that step ran or not.
  void drop_spent(int position);

 private:
  struct Entry {
    Array copy;
    int last_use = -1;
    bool is_wanted_on_device = false;
  };

  const Plan& plan_;
  Device* const device_;
  /// An entry for each buffer, if any step runs on the CPU.
  std::vector<Entry> entries_;
};

}  // namespace plait
