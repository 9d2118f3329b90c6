#include "runtime/execution/workspace.h"

#include "base/containers.h"
#include "base/terms.h"
#include "base/text.h"
#include "runtime/builtins/externs.h"
#include "runtime/memory/caching_allocator.h"
#include "runtime/threads/cancellation.h"

namespace plait {

Workspace::Workspace(const Plan& plan, Device* device)
    : plan_(plan), device_(device), planner_(plan), arena_(device), copies_(plan, device) {
  if (device != nullptr) {
    for (const Step& step : plan.steps) {
      earlier_checks_.push_back(count(checks_));
      checks_.insert(checks_.end(), step.checks.begin(), step.checks.end());
    }
  }
  if (!checks_.empty()) {
    device_status_ = {DType::Int64, {2}, device->allocate(sizeof(KernelStatus)), device};
    device->clear({device_status_.data(), sizeof(KernelStatus)});
  }
}

void Workspace::start(const Sizes& symbols, int threads) {
  symbols_ = symbols;
  set_symbol(symbols_, plan_.thread_symbol, threads);
  statuses_.resize(threads);
  launches_per_poll_ = 1;
  next_segment_ = 0;
  start_segment();
}

void Workspace::start_segment() {
  const int64_t live_bytes = planner_.enter_segment(next_segment_++, symbols_);
  library_offset_ = placement().arena_bytes(count(statuses_), device_ != nullptr);
  overflow_.reset();
  arena_.reserve(checked_add(library_offset_, library_bytes_), live_bytes);
}

/// What does not fit the arena's end has a block of its own, until the next arena has grown.
std::byte* Workspace::library_memory(int64_t bytes) {
  if (bytes <= arena_.capacity() - library_offset_) return arena_.data() + library_offset_;
  if (!overflow_ || bytes > library_bytes_) {
    library_bytes_ = std::max(library_bytes_, bytes);
    overflow_ = device_->allocate(library_bytes_);
  }
  return overflow_.get();
}

int Workspace::enter(int number) {
  const auto& [position, work, tile] = placement().launches[number];
  work_ = work;
  if (tile) tile->bind(plan_, symbols_);
  return position;
}

void Workspace::launch(int position, const LoadedKernel& kernel, std::byte* const* buffers,
                       const ParallelFor& spread) {
  const Step& step = plan_.steps[position];
  std::byte* scratch = arena_.data() + placement().temporary_bytes;
  if (device_ == nullptr && is_short() && !spread && step.scalar_functions.empty()) {
    kernel.function(buffers, symbols_.data(), 0, work_.tasks, scratch, statuses_.data(),
                    kernel.context.get());
    if (statuses_[0].failed_check != 0) report_failed_check(step);
    return;
  }
  if (device_ == nullptr) return run_tasks(step, kernel, buffers, scratch, spread);
  if (work_.tasks == 0) return;
  if (!kernel.on_device) return run_on_copies(position, kernel, buffers, spread);
  kernel.on_device->enqueue({{buffers, step.reads.size() + step.writes.size()},
                             symbols_,
                             scratch,
                             device_status_.data(),
                             earlier_checks_[position],
                             [this](int64_t bytes) { return library_memory(bytes); },
                             step.origins.empty() ? std::string_view() : step.origins[0]});
  has_pending_checks_ |= !step.checks.empty();
}

void Workspace::run_on_copies(int position, const LoadedKernel& kernel, std::byte* const* buffers,
                              const ParallelFor& spread) {
  await_checks();
  const Step& step = plan_.steps[position];
  const std::vector<int> used = joined(step.reads, step.writes);
  const Sizes bytes = map_each(sequence(0, count(used)), [&](int n) {
    return placement().bytes[used[n]] == 0 ? 0 : evaluate(step.spans[n], symbols_);
  });
  const Memory scratch =
      allocate_cached(align_up(evaluate(step.launch.scratch_bytes, symbols_)) * count(statuses_));
  copies_.run(position, buffers, bytes, [&](std::byte* const* near) {
    run_tasks(step, kernel, near, scratch.get(), spread);
  });
}

void Workspace::await_checks() {
  if (!std::exchange(has_pending_checks_, false)) return;
  const Array status = device_status_.on(nullptr);
  if (status.at(0).integer() == 0) return;
  const IndexCheck& check = checks_[status.at(0).integer() - 1];
  fail_index(status.at(1).integer(), evaluate(check.extent, symbols_), check.origin);
}

void Workspace::replay(std::span<const Array> inputs, std::span<const Array> outputs,
                       const std::function<void()>& work) {
  Sizes key = symbols_;
  key.push_back(reinterpret_cast<intptr_t>(arena_.data()));
  for (const std::span<const Array> arrays : {inputs, outputs}) {
    for (const Array& array : arrays) key.push_back(reinterpret_cast<intptr_t>(array.data()));
  }
  cuda_graphs_.run(*device_, std::move(key), work);
  has_pending_checks_ = !checks_.empty();
}

void Workspace::run_tasks(const Step& step, const LoadedKernel& kernel, std::byte* const* buffers,
                          std::byte* scratch, const ParallelFor& spread) {
  const int64_t tasks = work_.tasks;
  const int64_t grain = work_.grain;
  const int64_t share = device_ == nullptr
                            ? placement().scratch_bytes_per_thread
                            : align_up(evaluate(step.launch.scratch_bytes, symbols_));
  static constexpr KernelPoll poll = Interruption::is_stopping;
  const bool may_stop =
      work_.tasks_per_poll > 0 && is_interruptible_ && !spread && may_be_cancelled();
  const void* context =
      may_stop && !kernel.context ? static_cast<const void*>(&poll) : kernel.context.get();
  const HeldScalars scalars(step.scalar_functions);
  const auto run = [&](int64_t begin, int64_t end, int thread) {
    const auto launch = [&] {
      kernel.function(buffers, symbols_.data(), begin, end, scratch + thread * share,
                      &statuses_[thread], context);
    };
    scalars.run(std::cref(launch));
  };
  const int threads = scalars.may_run_in_parallel() ? count(statuses_) : 1;
  if (spread) {
    spread(tasks, grain, threads, std::cref(run));
  } else if (may_stop) {
    Interruption().run(tasks, grain, threads, work_.tasks_per_poll, std::cref(run));
  } else {
    parallel_for(tasks, grain, threads, std::cref(run));
  }
  if (!step.checks.empty()) report_failed_check(step);
}

void Workspace::report_failed_check(const Step& step) const {
  for (const KernelStatus& status : statuses_) {
    if (status.failed_check == 0) continue;
    const IndexCheck& check = step.checks[status.failed_check - 1];
    fail_index(status.index, evaluate(check.extent, symbols_), check.origin);
  }
}

void fail_index(int64_t index, int64_t extent, const std::string& origin) {
  fail<ArgumentError>("index {} is out of range for an axis of size {}{}", index, extent,
                      origin.empty() ? "" : text(" (node {})", quote(origin)));
}

}  // namespace plait
