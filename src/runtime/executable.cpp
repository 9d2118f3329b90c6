#include "runtime/executable.h"

#include "base/containers.h"
#include "base/terms.h"
#include "base/text.h"
#include "runtime/float_mode.h"
#include "runtime/placement.h"
#include "runtime/thread_pool.h"

namespace plait {

/// The working memory of one call. It keeps its placement while the sizes stay the same.
class Executable::Arena {
 public:
  void fit(const Plan& plan, const Sizes& symbols, int threads) {
    if (memory_ && symbols == symbols_ && threads == count(statuses_)) return;
    placement_ = place(plan, symbols);
    const int64_t bytes = checked_add(
        placement_.temporary_bytes, checked_multiply(placement_.scratch_bytes_per_thread, threads));
    if (!memory_ || bytes > capacity_) {
      memory_.reset();
      memory_ = allocate(bytes);
      capacity_ = bytes;
    }
    symbols_ = symbols;
    statuses_.resize(threads);
  }

  std::byte* temporary(int buffer) const { return memory_.get() + placement_.offsets[buffer]; }

  void launch(int position, const LoadedKernel& kernel, std::byte* const* arguments) {
    const auto [tasks, grain] = placement_.work[position];
    const auto run = [&](int64_t begin, int64_t end, int thread) {
      std::byte* scratch =
          memory_.get() + placement_.temporary_bytes + thread * placement_.scratch_bytes_per_thread;
      kernel.function(arguments, symbols_.data(), begin, end, scratch, &statuses_[thread],
                      kernel.context.get());
    };
    parallel_for(tasks, grain, count(statuses_), std::cref(run));
  }

  void raise_failed_check(const Step& step) const {
    for (const KernelStatus& status : statuses_) {
      if (status.failed_check == 0) continue;
      const IndexCheck& check = step.checks[status.failed_check - 1];
      fail_index(status.index, evaluate(check.extent, symbols_), check.origin);
    }
  }

 private:
  Sizes symbols_;
  Placement placement_;
  Memory memory_;
  int64_t capacity_ = 0;
  /// One for each thread.
  std::vector<KernelStatus> statuses_;
};

Executable::Executable(Plan plan, std::vector<LoadedKernel> kernels, std::vector<Array> constants)
    : plan_(std::move(plan)), kernels_(std::move(kernels)), constants_(std::move(constants)) {}

Executable::~Executable() = default;

std::vector<Array> Executable::run(std::span<const Array> inputs, const Sizes& symbols,
                                   const RunOptions& options) const {
  std::vector<Array> outputs = map_each(plan_.outputs, [&](int buffer) {
    const TensorType& type = plan_.buffers[buffer].type;
    return Array::uninitialized(type.dtype, evaluate(type.shape, symbols));
  });
  run_into(inputs, outputs, symbols, options);
  return outputs;
}

void Executable::run_into(std::span<const Array> inputs, std::span<const Array> outputs,
                          const Sizes& symbols, const RunOptions& options) const {
  const DefaultFloatMode mode;
  // A call that fails drops its arena, so no later call sees what it left there.
  std::unique_ptr<Arena> arena = take_arena();
  arena->fit(plan_, symbols, options.threads);
  const auto address = [&](int buffer) {
    const PlanBuffer& entry = plan_.buffers[buffer];
    if (entry.role == PlanBuffer::Role::Input) return inputs[entry.position].data();
    if (entry.role == PlanBuffer::Role::Constant) return constants_[entry.position].data();
    if (entry.role == PlanBuffer::Role::Output) return outputs[entry.position].data();
    return arena->temporary(buffer);
  };
  std::vector<std::byte*> arguments;
  for (int position = 0; position < count(plan_.steps); ++position) {
    const Step& step = plan_.steps[position];
    arguments.clear();
    for (const int buffer : step.reads) arguments.push_back(address(buffer));
    for (const int buffer : step.writes) arguments.push_back(address(buffer));
    arena->launch(position, kernels_[position], arguments.data());
    if (!step.checks.empty()) arena->raise_failed_check(step);
    if (options.after_step) options.after_step(position);
  }
  const std::scoped_lock lock(mutex_);
  idle_arenas_.push_back(std::move(arena));
}

std::unique_ptr<Executable::Arena> Executable::take_arena() const {
  const std::scoped_lock lock(mutex_);
  if (idle_arenas_.empty()) return std::make_unique<Arena>();
  std::unique_ptr<Arena> arena = std::move(idle_arenas_.back());
  idle_arenas_.pop_back();
  return arena;
}

void fail_index(int64_t index, int64_t extent, const std::string& origin) {
  fail<ArgumentError>("gather: index {} is out of range for an axis of size {}{}", index, extent,
                      origin.empty() ? "" : text(" (node {})", quote(origin)));
}

}  // namespace plait
