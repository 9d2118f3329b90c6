#pragma once

#include "backends/ascend/api.h"
#include "runtime/device/device.h"

namespace plait::ascend {

std::vector<DeviceListing> list_devices();
std::unique_ptr<Device> open_device(int number);

/// One stream in the device's default context, which other users of CANN share.
class Npu : public Device {
 public:
  /// Makes the device this thread's current one, until it gives the thread its own back.
  class Entered {
   public:
    explicit Entered(Npu& device);
    ~Entered();
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;

   private:
    Npu& device_;
    opaque::Context* previous_;
  };

  Npu(int number, int64_t memory_bytes, opaque::Context* context, opaque::Stream* stream)
      : Device(device_name("ascend", number), memory_bytes), context_(context), stream_(stream) {}

  void upload(std::byte* to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, const std::byte* from) override;
  void copy(const Lines& lines) override;
  void clear(std::span<std::byte> bytes) override;
  void synchronize() override;
  bool may_fail_midway() const override { return true; }

  opaque::Stream* queue() const { return stream_; }

  /// Notes a status where nothing may be thrown. The next wait reports a failure.
  void check_later(std::string_view function, Status status) noexcept;

  const Api& api = Api::get();

 protected:
  std::byte* obtain(int64_t bytes) override;
  void release(std::byte* block) override;

 private:
  void defer(std::string failure);

  opaque::Context* const context_;
  opaque::Stream* const stream_;
  std::mutex failure_mutex_;
  std::string deferred_failure_;
};

}  // namespace plait::ascend
