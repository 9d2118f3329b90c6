#pragma once

#include <utility>

#include "runtime/device/cuda_graph_cache.h"
#include "runtime/device/host_copies.h"
#include "runtime/memory/arena.h"
#include "runtime/memory/memory_planning.h"
#include "runtime/threads/thread_pool.h"

namespace plait {

/// A kernel that is ready to call. `context` keeps it alive and is passed to it. That of a
/// generated kernel points to nothing, which leaves room for a KernelPoll.
struct LoadedKernel {
  KernelFunction function = nullptr;
  std::shared_ptr<const void> context;
  /// In place of the other two.
  std::shared_ptr<const DeviceKernel> on_device = nullptr;
};

/// Something to call in place of `parallel_for`.
using ParallelFor = std::function<decltype(parallel_for)>;

/// The working memory of one call of a plan, and the values of its symbols.
///
/// Temporaries lie in one arena, whose placement is kept while the sizes stay the same. But in a
/// plan that binds symbols on its way, each is allocated when its step comes.
class Workspace {
 public:
  Workspace(const Plan& plan, Device* device);

  void start(const Sizes& symbols, int threads);
  int launch_count() const { return static_cast<int>(placement_.launches.size()); }
  /// Around each launch. The first gives its step.
  int enter(int number);
  void leave(int position);

  const Sizes& symbols() const { return symbols_; }
  void bind(int symbol, int64_t value);
  std::byte* temporary(int buffer) const;
  int64_t sub_buffer_offset(int buffer) const { return placement_.offsets[buffer]; }

  /// Whether a cancellation may stop the launches from now on in the middle.
  void set_interruptible(bool is_interruptible) { is_interruptible_ = is_interruptible; }

  /// Runs the kernel of a step on all threads, and throws if one of its checks failed. A device's
  /// kernel is only queued.
  void launch(int position, const LoadedKernel& kernel, std::byte* const* buffers,
              const ParallelFor& spread);

  /// If the kernels queued so far have checks, waits for them and throws if one failed.
  void await_checks();

  /// Does `work`, which launches all steps on these arrays, or replays it.
  void replay(std::span<const Array> inputs, std::span<const Array> outputs,
              const std::function<void()>& work);

  HostCopies& copies() { return copies_; }

  Arena& arena() { return arena_; }

  /// Kept here so that a call need not allocate it.
  std::vector<std::byte*> arguments;

 private:
  void reserve(int threads);
  std::byte* library_memory(int64_t bytes);
  void place_late(int position);
  void run_tasks(const Step& step, const LoadedKernel& kernel, std::byte* const* buffers,
                 std::byte* scratch, const ParallelFor& spread);
  void run_on_copies(int position, const LoadedKernel& kernel, std::byte* const* buffers,
                     const ParallelFor& spread);

  const Plan& plan_;
  Device* const device_;
  const bool binds_symbols_;
  bool is_interruptible_ = false;
  Sizes symbols_;
  Sizes placed_symbols_;
  Placement::Work work_;
  Placement placement_;
  Arena arena_;
  /// The arena ends with the most that a device's library has asked for.
  int64_t library_offset_ = 0;
  int64_t library_bytes_ = 0;
  Memory overflow_;
  /// One for each thread.
  std::vector<KernelStatus> statuses_;
  /// Only with late symbols: for each buffer, its memory and the last step that uses it.
  std::vector<Memory> loose_;
  std::vector<int> last_uses_;
  /// Only with a device: the checks of all steps, how many come before each step, and their status.
  std::vector<IndexCheck> checks_;
  std::vector<int> earlier_checks_;
  Array device_status_;
  bool has_pending_checks_ = false;
  CudaGraphCache cuda_graphs_;
  HostCopies copies_;
};

/// The error for an index that a kernel found out of range.
[[noreturn]] void fail_index(int64_t index, int64_t extent, const std::string& origin);

}  // namespace plait
