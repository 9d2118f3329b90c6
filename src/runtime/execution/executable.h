#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/execution/workspace.h"
#include "runtime/memory/caching_allocator.h"

namespace plait {

class Executable;

/// What a step runs: a kernel, or for a branch or a loop the plans nested in it.
struct StepCode {
  LoadedKernel kernel;
  std::vector<std::shared_ptr<const Executable>> nested = {};
};

/// What all launches of one step added up to.
struct StepTotals {
  int64_t launches = 0;
  double seconds = 0;
  double floating_point_operations = 0;
  double bytes = 0;
};
using NestedTimes = std::map<std::pair<const Executable*, int>, StepTotals>;

struct RunOptions {
  int threads = 1;
  /// Called once each step has finished, with its position.
  std::function<void(int, const Workspace&)> after_step = nullptr;
  /// Whether the working memory waits for the next call.
  bool keeps_memory = true;
  /// If set, this spreads each kernel's tasks over the threads, and so can time them.
  ParallelFor spread = nullptr;
  /// Called by `run` before the first step that may write in place, to give outputs the memory of
  /// their inputs. No poll for a cancellation comes after it, so it may take locks and keep them.
  std::function<void(std::span<Array> outputs)> donate = nullptr;
  /// If set, this gets the time and the work of each step of the plans inside branches and loops.
  NestedTimes* nested_times = nullptr;
};

/// A plan with its code and constants. Any number of threads may run it at once.
class Executable {
 public:
  Executable(Plan plan, std::vector<StepCode> code, std::vector<Array> constants,
             Device* device = nullptr, bool records_launches = false);

  /// Takes the string arrays whose addresses are in its code or constants, or in a nested plan's.
  void keep_strings(std::vector<Array> strings) { strings_ = std::move(strings); }

  const Plan& plan() const { return plan_; }
  Device* device() const { return device_; }
  const std::vector<Array>& constants() const { return constants_; }
  const LoadedKernel& kernel(int step) const { return code_[step].kernel; }
  const std::vector<std::shared_ptr<const Executable>>& nested(int step) const {
    return code_[step].nested;
  }

  /// Writes to the `outputs` that have memory, and allocates the rest. Inputs may lie
  /// anywhere. A device may still be at work on the outputs when this returns.
  std::vector<Array> run(std::span<const Array> inputs, const Sizes& symbols,
                         const RunOptions& options, std::vector<Array> outputs = {}) const;

  /// Runs the plan on arrays in the plan's own memory, and without giving strings to the
  /// outputs that refer to them.
  void run_into(std::span<const Array> inputs, std::span<Array> outputs, const Sizes& symbols,
                const RunOptions& options) const;

  /// Whether the plan binds a symbol. `working_memory` and `peak_memory` then throw
  /// UnsupportedError.
  bool has_sizes_from_data() const;
  int64_t working_memory(const Sizes& symbols, int threads) const;
  /// The working memory and the outputs of a call.
  int64_t peak_memory(const Sizes& symbols, int threads) const;

 private:
  friend class NestedRunner;

  void put_back(std::unique_ptr<Workspace> workspace, bool keeps_memory) const;
  void trim_idle(IdleMemory::Holders& holders) const;
  std::unique_ptr<Workspace> take_workspace() const;
  void run_steps(std::span<const Array> inputs, std::span<Array> outputs, Workspace& workspace,
                 const RunOptions& options) const;
  void allocate_outputs(std::span<Array> outputs, std::span<const int> buffers,
                        const Sizes& symbols) const;
  void expect_again(std::span<const Array> outputs) const;

  Plan plan_;
  std::vector<StepCode> code_;
  std::vector<Array> constants_;
  std::vector<Array> strings_;
  Device* device_;
  bool is_replayed_;
  /// A call cannot be cancelled from this step on, since state would be half written.
  int first_overwrite_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_workspaces_;
  /// While this flag is set, `output_allocator_` keeps one call's outputs once they are freed.
  mutable std::atomic<bool> has_large_outputs_ = false;
  const std::shared_ptr<CachingAllocator> output_allocator_ = std::make_shared<CachingAllocator>();
  const IdleMemory idle_{[this](IdleMemory::Holders& holders) { trim_idle(holders); }};
};

/// Runs a plan that is nested in a step, as often as a loop needs. From the second time on, it
/// neither plans nor allocates.
class NestedRunner {
 public:
  /// `options` are those of the enclosing plan.
  NestedRunner(const Executable& executable, const Sizes& symbols, const RunOptions& options);
  ~NestedRunner();
  NestedRunner(const NestedRunner&) = delete;
  NestedRunner& operator=(const NestedRunner&) = delete;

  /// All outputs have memory.
  void run(std::span<const Array> inputs, std::span<Array> outputs);

 private:
  const Executable& executable_;
  const Sizes& symbols_;
  RunOptions options_;
  bool keeps_workspace_;
  std::unique_ptr<Workspace> workspace_;
  std::chrono::steady_clock::time_point last_step_;
};

/// Carries out a step that has no kernel, on the memory in `workspace.arguments`.
void run_host_step(const Executable& executable, int position, Workspace& workspace,
                   const RunOptions& options);

/// The results of a branch or a loop for which it may allocate a second buffer.
std::vector<int> double_buffered(const Executable& executable, int position);

}  // namespace plait
