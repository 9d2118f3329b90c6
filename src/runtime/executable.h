#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/array.h"
#include "runtime/plan.h"

namespace plait {

/// A kernel that is ready to call. `context` keeps it alive and is passed to it.
struct LoadedKernel {
  KernelFunction function = nullptr;
  std::shared_ptr<const void> context;
};

struct RunOptions {
  int threads = 1;
  /// Called with each step's position once it has finished.
  std::function<void(int)> after_step = nullptr;
};

/// A plan with its code and constants. Any number of threads may run it at once.
class Executable {
 public:
  /// There is one kernel for each step.
  Executable(Plan plan, std::vector<LoadedKernel> kernels, std::vector<Array> constants);
  ~Executable();

  const Plan& plan() const { return plan_; }

  std::vector<Array> run(std::span<const Array> inputs, const Sizes& symbols,
                         const RunOptions& options) const;

  /// The same, into arrays that have the types of the outputs.
  void run_into(std::span<const Array> inputs, std::span<const Array> outputs, const Sizes& symbols,
                const RunOptions& options) const;

 private:
  class Arena;

  std::unique_ptr<Arena> take_arena() const;

  Plan plan_;
  std::vector<LoadedKernel> kernels_;
  std::vector<Array> constants_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Arena>> idle_arenas_;
};

/// The error for an index that a gather found out of range.
[[noreturn]] void fail_index(int64_t index, int64_t extent, const std::string& origin);

}  // namespace plait
