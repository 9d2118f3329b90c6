#pragma once

#include <deque>

#include "runtime/device/device.h"

namespace plait {

/// Recordings of a plan's launches on a device. Each holds the sizes and addresses of one call. A
/// loop of calls soon comes round to the same few, since the pool hands out what was freed last.
class CudaGraphCache {
 public:
  /// Queues the kernels of `work`, which `key` determines. The second time, it records them.
  void run(Device& device, Sizes key, const std::function<void()>& work);

 private:
  struct Entry {
    Sizes key;
    int64_t calls = 0;
    std::function<void()> replay = nullptr;
  };

  /// The entries, with the latest first.
  std::deque<Entry> entries_;
};

}  // namespace plait
