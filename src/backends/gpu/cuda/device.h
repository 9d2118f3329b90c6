#pragma once

#include <atomic>
#include <string>

#include "backends/gpu/backend.h"
#include "plait/device.h"

namespace plait::gpu::cuda {

/// Throws Error, with the cause, if there are none or their kernels cannot be compiled.
std::vector<DeviceListing> list_devices();

std::unique_ptr<Device> open_device(int number);

/// Makes the backend for a device that `open_device` gave.
std::shared_ptr<const Backend> make_backend(Device& device, const DeviceOptions& options);

/// What a CUDA graph must keep alive, and must count each time it is launched.
struct Recording {
  /// The recording that this thread is making, if any.
  static inline thread_local Recording* current = nullptr;

  std::vector<std::shared_ptr<const void>> resources;
  std::vector<std::shared_ptr<std::atomic<int64_t>>> counters;
};

/// Plait works in the device's primary context, which it shares with PyTorch and the rest.
class CudaDevice : public Gpu {
 public:
  explicit CudaDevice(int number);

  /// Makes the context this thread's while it lives, and then restores the caller's.
  class Entered {
   public:
    explicit Entered(const CudaDevice& device) noexcept;
    ~Entered();
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;

   private:
    bool has_entered_;
  };

  void upload(std::byte* to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, const std::byte* from) override;
  void copy(const Lines& lines) override;
  void clear(std::span<std::byte> bytes) override;
  void synchronize() override;

  std::function<void()> record(const std::function<void()>& work) override;

  void* stream() override { return stream_; }
  void order_streams(void* earlier, void* later) override;
  void outwait(void* stream) noexcept override;

  Target target() const override;
  const Dialect& dialect() const override;
  std::string compiler_identity() const override { return compiler_identity_; }
  /// Gives a cubin, or for a GPU that is newer than NVRTC, PTX for the driver to finish.
  std::string compile(const std::string& source) const override;
  std::unique_ptr<Module> load(const std::string& compiled, int stages) override;

  int capability() const { return capability_; }
  /// Where this thread's kernels go: into a recording, if it is making one.
  void* launch_stream() const;
  /// Waits for the queue, before code that it may still run is unloaded.
  void drain() const noexcept;

 private:
  /// Throws Error if NVRTC is missing or cannot serve this GPU.
  void choose_architecture();
  std::byte* obtain(int64_t bytes) override;
  void release(std::byte* block) override;

  const int capability_;
  bool gives_cubins_ = false;
  std::string architecture_;
  std::string compiler_identity_;
  void* context_ = nullptr;
  void* stream_ = nullptr;
  /// Nothing runs on it. Recording on the other would take in the work of other threads.
  void* recording_stream_ = nullptr;
  std::mutex recording_mutex_;
  /// Pinned memory that uploads fill from its start, until it is full and the stream is waited for.
  std::byte* staging_ = nullptr;
  size_t staged_bytes_ = 0;
  std::mutex staging_mutex_;
};

}  // namespace plait::gpu::cuda
