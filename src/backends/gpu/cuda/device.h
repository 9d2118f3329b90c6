#pragma once

#include <atomic>
#include <string>

#include "backends/gpu/gpu.h"

namespace plait::gpu::cuda {

/// NVRTC, for one generation of GPUs.
class Compiler {
 public:
  /// `capability` is 90 for 9.0. Throws Error if NVRTC is missing or cannot serve it.
  explicit Compiler(int capability);

  const std::string& identity() const { return identity_; }
  /// A cubin, or for a GPU that is newer than NVRTC, PTX for the driver to finish.
  std::string compile(const std::string& source) const;

 private:
  bool gives_cubins_;
  std::string architecture_;
  std::string identity_;
};

/// Throws Error, with the cause, if there are none or their kernels cannot be compiled.
std::vector<DeviceListing> list_devices();

std::unique_ptr<Device> open_device(int number);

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
  std::string compiler_identity() const override { return compiler_.identity(); }
  std::string compile(const std::string& source) const override {
    return compiler_.compile(source);
  }
  std::unique_ptr<Module> load(const std::string& compiled, int stages) override;

  int capability() const { return capability_; }
  static bool is_recording();
  /// Where this thread's kernels go: into a recording, if it is making one.
  void* launch_stream() const;
  /// Has a recording that this thread is making hold on to what its kernels need.
  static void retain(std::shared_ptr<const void> resource);
  /// Adds 1 to `counter`: now, or on each replay if this thread is recording.
  static void count_launch(const std::shared_ptr<std::atomic<int64_t>>& counter);
  /// Waits for the queue, before code that it may still run is unloaded.
  void drain() const noexcept;

 private:
  std::byte* obtain(int64_t bytes) override;
  void release(std::byte* block) override;

  const int capability_;
  const Compiler compiler_;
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
