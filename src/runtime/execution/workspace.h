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
  /// Set for a device's kernel, which has no function and no context.
  std::shared_ptr<const DeviceKernel> on_device = nullptr;
};

/// Something to call in place of `parallel_for`.
using ParallelFor =
    std::function<void(int64_t tasks, int64_t grain, int threads, const TaskRange&)>;

/// The working memory of one call of a plan, and the values of its symbols.
class Workspace {
 public:
  Workspace(const Plan& plan, Device* device);

  void start(const Sizes& symbols, int threads);
  /// The number of launches that have been planned, which may change with each `start_segment`.
  int launch_count() const { return static_cast<int>(placement().launches.size()); }
  /// Makes launch `number` the current one, and gives its step.
  int enter(int number);

  const Placement& placement() const { return planner_.placement(); }
  const Placement::Work& work() const { return work_; }

  /// Until the next `start`, most short launches go without a poll, which would cost more than
  /// they.
  void poll_seldom() { launches_per_poll_ = 64; }
  /// Whether to poll for a cancellation before the current launch.
  bool is_poll_due() {
    if (is_short() && ++unpolled_launches_ < launches_per_poll_) return false;
    unpolled_launches_ = 0;
    return true;
  }

  const Sizes& symbols() const { return symbols_; }
  void bind(int symbol, int64_t value) { symbols_[symbol] = value; }
  /// Plans the memory of the steps up to the next that binds a symbol. Temporaries may move.
  void start_segment();
  std::byte* temporary(int buffer) const { return arena_.data() + placement().offsets[buffer]; }
  int64_t sub_buffer_offset(int buffer) const { return placement().offsets[buffer]; }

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

  /// The addresses of the current step's buffers, kept here so that a call need not allocate.
  std::vector<std::byte*> arguments;

 private:
  /// Whether the current launch is a kernel that is worth neither sharing nor interrupting.
  bool is_short() const {
    return work_.tasks > 0 && work_.tasks <= work_.grain && work_.tasks_per_poll == 0;
  }
  std::byte* library_memory(int64_t bytes);
  void run_tasks(const Step& step, const LoadedKernel& kernel, std::byte* const* buffers,
                 std::byte* scratch, const ParallelFor& spread);
  /// Throws if a check of the kernel that has just run failed.
  void report_failed_check(const Step& step) const;
  void run_on_copies(int position, const LoadedKernel& kernel, std::byte* const* buffers,
                     const ParallelFor& spread);

  const Plan& plan_;
  Device* const device_;
  bool is_interruptible_ = false;
  int launches_per_poll_ = 1;
  int unpolled_launches_ = 0;
  Sizes symbols_;
  int next_segment_ = 0;
  Placement::Work work_;
  MemoryPlanner planner_;
  Arena arena_;
  /// The arena ends with the most that a device's library has asked for.
  int64_t library_offset_ = 0;
  int64_t library_bytes_ = 0;
  Memory overflow_;
  /// Each thread has a status of its own.
  std::vector<KernelStatus> statuses_;
  /// On a device, all steps' checks are numbered together and report to one status.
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
