#include "runtime/workspace.h"

#include "base/containers.h"
#include "base/terms.h"
#include "base/text.h"
#include "runtime/externs.h"
#include "runtime/recycling.h"
#include "runtime/thread_pool.h"

namespace plait {

Workspace::Workspace(const Plan& plan) : plan_(plan), binds_symbols_(binds_symbols(plan)) {
  if (!binds_symbols_) return;
  loose_.resize(plan.buffers.size());
  last_uses_.resize(plan.buffers.size());
  placement_.bytes.resize(plan.buffers.size());
  for (int step = 0; step < count(plan.steps); ++step) {
    placement_.launches.push_back({step});
    for (const int buffer : joined(plan.steps[step].reads, plan.steps[step].writes)) {
      last_uses_[buffer] = step;
    }
  }
}

void Workspace::start(const Sizes& symbols, int threads) {
  if (!binds_symbols_ && (symbols != placed_symbols_ || threads != count(statuses_))) {
    placement_ = place(plan_, symbols, threads);
    placed_symbols_ = symbols;
  }
  symbols_ = symbols;
  bind_threads(plan_, symbols_, threads);
  statuses_.resize(threads);
  reserve(threads);
}

void Workspace::reserve(int threads) {
  const int64_t bytes = checked_add(placement_.temporary_bytes,
                                    checked_multiply(placement_.scratch_bytes_per_thread, threads));
  if (arena_ && bytes <= capacity_) return;
  arena_.reset();
  arena_ = allocate_recycled(bytes);
  capacity_ = bytes;
}

int Workspace::enter(int number) {
  const auto& [position, work, band] = placement_.launches[number];
  work_ = work;
  if (band) band->bind(plan_, symbols_);
  if (binds_symbols_) place_late(position);
  return position;
}

void Workspace::place_late(int position) {
  const Step& step = plan_.steps[position];
  for (const int buffer : joined(step.reads, step.writes)) {
    const TensorType& type = plan_.buffers[buffer].type;
    placement_.bytes[buffer] = checked_byte_count(type.dtype, evaluate(type.shape, symbols_));
  }
  for (const int buffer : step.writes) {
    if (plan_.buffers[buffer].role != PlanBuffer::Role::Temporary) continue;
    loose_[buffer] = allocate_recycled(placement_.bytes[buffer]);
  }
  work_ = divide_work(step, placement_, symbols_);
  if (work_.tasks == 0) return;
  placement_.scratch_bytes_per_thread = align_up(evaluate(step.launch.scratch_bytes, symbols_));
  reserve(count(statuses_));
}

void Workspace::leave(int position) {
  if (!binds_symbols_) return;
  for (const int buffer : joined(plan_.steps[position].reads, plan_.steps[position].writes)) {
    if (last_uses_[buffer] == position) loose_[buffer].reset();
  }
}

void Workspace::bind(int symbol, int64_t value) { symbols_[symbol] = value; }

std::byte* Workspace::temporary(int buffer) const {
  return binds_symbols_ ? loose_[buffer].get() : arena_.get() + placement_.offsets[buffer];
}

void Workspace::launch(int position, const LoadedKernel& kernel, std::byte* const* buffers,
                       const ParallelFor& spread) {
  const int64_t tasks = work_.tasks;
  const int64_t grain = work_.grain;
  const auto run = [&](int64_t begin, int64_t end, int thread) {
    std::byte* scratch =
        arena_.get() + placement_.temporary_bytes + thread * placement_.scratch_bytes_per_thread;
    kernel.function(buffers, symbols_.data(), begin, end, scratch, &statuses_[thread],
                    kernel.context.get());
  };
  const Step& step = plan_.steps[position];
  const int threads = may_run_in_parallel(step.scalar_functions) ? count(statuses_) : 1;
  if (spread) {
    spread(tasks, grain, threads, std::cref(run));
  } else {
    parallel_for(tasks, grain, threads, std::cref(run));
  }

  rethrow_scalar_failure(step.scalar_functions);
  if (step.checks.empty()) return;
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
