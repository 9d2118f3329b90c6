#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "plait/error.h"
#include "runtime/execution/plan.h"
#include "runtime/memory/accounting.h"
#include "runtime/memory/array.h"

namespace plait {

/// `count` runs of `bytes` each, whose starts lie a pitch apart.
struct Lines {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  int64_t bytes = 0;
  int64_t count = 1;
  int64_t to_pitch = bytes;
  int64_t from_pitch = bytes;
};

/// A processor with memory of its own, and one queue of work that it does in order. The host can
/// add to its addresses, but not follow them. Any thread may use it, and it is never destroyed.
///
/// Where a `Device*` is null, it means the host.
class Device {
 public:
  Device(std::string name, int64_t memory_bytes)
      : name_(std::move(name)), memory_bytes_(memory_bytes) {}
  virtual ~Device() = default;

  const std::string& name() const { return name_; }

  /// Allocates from a pool. Since the queue is in order, memory may be freed while work on it is
  /// pending.
  Memory allocate(int64_t bytes);

  /// `from` may be freed as soon as this returns.
  virtual void upload(std::byte* to, std::span<const std::byte> from) = 0;
  /// Copies to the host, and so waits for the queue.
  virtual void download(std::span<std::byte> to, const std::byte* from) = 0;
  virtual void copy(const Lines& lines) = 0;
  virtual void clear(std::span<std::byte> bytes) = 0;
  /// Starts what has been queued, for a driver that might hold it back until something waits.
  virtual void flush() {}
  virtual void synchronize() = 0;

  /// Whether any step may fail, even once it is queued. If so, no state is overwritten in place,
  /// nor replaced before the queue has drained.
  virtual bool may_fail_midway() const { return false; }

  /// Gives a function that queues all the kernels of `work` at once, in place of queueing them now.
  /// Gives null if they cannot be recorded.
  virtual std::function<void()> record(const std::function<void()>& /*work*/) { return nullptr; }

  /// Gives the queue as a stream that other libraries know, or null if there are no such streams.
  virtual void* stream() { return nullptr; }
  /// Has what is queued on `later` from now on wait for what `earlier` has so far.
  virtual void order_streams(void* /*earlier*/, void* /*later*/) {}
  /// Has the device's own queue wait for what `stream` has so far. The stream may be gone by now.
  virtual void outwait(void* /*stream*/) noexcept {}

 protected:
  /// Gets memory from the driver, or gives null if there is not enough.
  virtual std::byte* obtain(int64_t bytes) = 0;
  /// Gives memory back to the driver. Work that is pending may still use the block.
  virtual void release(std::byte* block) = 0;

 private:
  std::byte* take_spare(int64_t bytes);
  void keep_spare(std::byte* block, int64_t bytes);
  /// Releases spare blocks, the largest first, until at most so many bytes of them are left.
  void trim(int64_t bytes);

  const std::string name_;
  const int64_t memory_bytes_;
  std::mutex mutex_;
  /// The spare blocks, by size.
  std::multimap<int64_t, std::byte*> spare_;
  int64_t spare_bytes_ = 0;
  const IdleMemory idle_{[this](IdleMemory::Holders& /*holders*/) { trim(0); }};
};

/// A device as `plait devices` lists it.
struct DeviceListing {
  std::string description;
  int64_t memory_bytes = 0;
};

/// Gives "cuda" for the first device of its kind, and then "cuda:1".
std::string device_name(std::string_view kind, int number);

/// One launch of a step on a device. The addresses are the device's.
struct DeviceCall {
  std::span<std::byte* const> buffers;
  const Sizes& symbols;
  std::byte* scratch = nullptr;
  /// A KernelStatus that the whole plan shares, and the number of checks in the steps before.
  std::byte* status = nullptr;
  int64_t earlier_checks = 0;
  /// Gives memory to a library that says only now how much it needs. The memory serves until the
  /// next call.
  std::function<std::byte*(int64_t bytes)> library_memory = nullptr;
  /// The name of the node to blame for an error.
  std::string_view origin = {};
};

/// Says why a vendor's library does not run a call, which other code then can.
struct Declined : Error {
  using Error::Error;
};

/// The launches of a kernel that its library has declined, and that other code ran instead.
struct Declines {
  int64_t launches = 0;
  std::string latest_reason = {};
};

class DeviceKernel {
 public:
  virtual ~DeviceKernel() = default;
  virtual void enqueue(const DeviceCall& call) const = 0;
  virtual Declines declines() const { return {}; }
};

Memory allocate_on(Device* device, int64_t bytes);

/// Copies all the elements of `from` to `to`, wherever each of the two lies.
void copy_elements(const Array& from, const Array& to);

}  // namespace plait
