#include "runtime/threads/thread_pool.h"

#include <algorithm>
#include <deque>

#include "base/containers.h"
#include "plait/threads.h"
#include "platform/cores.h"
#include "platform/float_mode.h"
#include "platform/process.h"
#include "runtime/threads/job.h"
#include "runtime/threads/signal.h"

namespace plait {
namespace {

/// A task that calls `parallel_for` runs those tasks itself, since the cores are busy already.
thread_local bool is_in_pool = false;

/// Workers that serve one caller at a time.
class SubPool {
 public:
  void run(int64_t tasks, int64_t grain, int threads, const TaskRange& body,
           const std::function<void()>& poll) {
    add_workers(threads - 1);
    threads = std::min(threads, count(wakers_) + 1);
    job_.open(threads, tasks, grain, body);
    threads_.store(threads, std::memory_order_relaxed);
    ++epoch_;
    for (int worker = 0; worker + 1 < threads; ++worker) wakers_[worker].signal.notify();
    job_.work(0);
    ++epoch_;
    for (const BusyWorkers& group : std::span(busy_).first(groups_of(threads))) {
      worker_left_.wait_until([&] { return group.number == 0; }, poll);
    }
    job_.rethrow_failure();
  }

  /// A poll may fork in the middle of a job, and the child must not wait for the parent's workers.
  void forget_workers() {
    for (BusyWorkers& group : busy_) group.number = 0;
    new (&worker_left_) Signal;
  }

 private:
  struct alignas(buffer_alignment) BusyWorkers {
    std::atomic<int> number = 0;
  };
  /// Each worker sleeps on a signal of its own, so a small job wakes only those that it needs.
  struct alignas(buffer_alignment) Waker {
    Signal signal;
  };

  void add_workers(int wanted) {
    while (count(wakers_) < wanted) {
      Signal& signal = wakers_.emplace_back().signal;
      try {
        std::thread(&SubPool::serve, this, count(wakers_), std::ref(signal)).detach();
      } catch (const std::exception&) {
        return wakers_.pop_back();  // The threads that exist do the work.
      }
    }
  }

  [[noreturn]] void serve(int thread, Signal& job_opened) {
    const DefaultFloatMode mode;
    is_in_pool = true;
    std::atomic<int>& busy = busy_[thread / threads_per_group].number;
    for (uint64_t served = 0;;) {
      uint64_t epoch = 0;
      job_opened.wait_until([&] {
        epoch = epoch_;
        return epoch % 2 == 1 && epoch != served && thread < threads_;
      });
      served = epoch;
      // The caller closes the job and then waits for busy workers, so one that still finds the job
      // open after announcing itself may use it.
      ++busy;
      if (epoch_ == epoch && thread < threads_) job_.work(thread);
      if (--busy == 0) worker_left_.notify();
    }
  }

  /// The epoch is odd while a job is open.
  alignas(buffer_alignment) std::atomic<uint64_t> epoch_ = 0;
  std::atomic<int> threads_ = 1;
  Job job_;
  std::array<BusyWorkers, groups_of(maximum_threads)> busy_;
  std::deque<Waker> wakers_;
  Signal worker_left_;
};

/// Gives each concurrent caller a sub-pool, and an equal part of the cores. Callers prefer the
/// first sub-pools, so number n only ever needs workers for an n-th of the cores.
class ThreadPool {
 public:
  void run(int64_t tasks, int64_t grain, int threads, int useful, const TaskRange& body,
           const std::function<void()>& poll) {
    const Clock::time_point now = Clock::now();
    CallerSlot* slot = take_slot(now);
    if (slot == nullptr) return body(0, tasks, 0);
    const auto leave = [](CallerSlot* taken) {
      taken->busy_until = Clock::now() + pause_between_kernels;
    };
    const std::unique_ptr<CallerSlot, decltype(leave)> held(slot);
    const auto callers =
        std::ranges::count_if(std::span(slots_).first(slots_in_use_),
                              [&](const CallerSlot& x) { return x.busy_until.load() > now; });
    useful = std::min(useful,
                      std::max(cores_, threads) / static_cast<int>(std::max<int64_t>(callers, 1)));
    const ScopedValue<bool> inside(is_in_pool, true);
    if (useful <= 1) return body(0, tasks, 0);
    if (!slot->workers) slot->workers = std::make_unique<SubPool>();
    slot->workers->run(tasks, grain, useful, body, poll);
  }

  void start_anew_in_child() {
    for (CallerSlot& slot : slots_) {
      if (slot.workers) slot.workers.release()->forget_workers();
      slot.busy_until = Clock::time_point();
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// A caller keeps its part of the cores for this long after a job, as it will likely bring
  /// another.
  static constexpr std::chrono::microseconds pause_between_kernels{100};
  static constexpr int most_callers = 256;

  struct alignas(buffer_alignment) CallerSlot {
    /// This is the end of time while a job runs.
    std::atomic<Clock::time_point> busy_until;
    std::atomic<std::thread::id> caller;
    std::unique_ptr<SubPool> workers;
  };

  CallerSlot* take_slot(Clock::time_point now) {
    const std::thread::id self = std::this_thread::get_id();
    for (int n = 0; n < most_callers; ++n) {
      CallerSlot& slot = slots_[n];
      Clock::time_point until = slot.busy_until;
      if (until == Clock::time_point::max() || (until > now && slot.caller != self)) continue;
      if (!slot.busy_until.compare_exchange_strong(until, Clock::time_point::max())) continue;
      slot.caller.store(self, std::memory_order_relaxed);
      int known = slots_in_use_;
      while (known <= n && !slots_in_use_.compare_exchange_weak(known, n + 1)) continue;
      return &slot;
    }
    return nullptr;
  }

  const int cores_ = available_cores();
  std::atomic<int> slots_in_use_ = 0;
  std::array<CallerSlot, most_callers> slots_;
};

/// The pool is never destroyed, since its workers outlive main. A forked child has none of them and
/// starts anew.
ThreadPool& process_pool() {
  static ThreadPool* pool = [] {
    call_in_forked_child([] { process_pool().start_anew_in_child(); });
    return new ThreadPool;
  }();
  return *pool;
}

thread_local const ThreadTeam* scoped_team = nullptr;

void run_on_team(const ThreadTeam& team, int64_t tasks, int64_t grain, int threads,
                 const TaskRange& run, const std::function<void()>& poll) {
  Job job;
  job.open(threads, tasks, grain, run);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> busy_members = 0;
  Signal member_left;
  team([&](int thread) {
    if (thread < 0 || thread >= threads) return;
    const DefaultFloatMode mode;
    if (!poll) return job.work(thread);
    ++busy_members;
    job.work(thread);
    if (--busy_members == 0) member_left.notify();
    // The caller could not poll while it waited in the team's own barrier.
    if (std::this_thread::get_id() != caller) return;
    member_left.wait_until([&] { return busy_members == 0; }, poll);
  });
  // The caller works too, in case the team had no member to offer.
  job.work(0);
  job.rethrow_failure();
}

}  // namespace

ThreadTeamScope::ThreadTeamScope(ThreadTeam team) : team_(std::move(team)), previous_(scoped_team) {
  if (!team_) throw ArgumentError("the team of threads is empty");
  scoped_team = &team_;
}

ThreadTeamScope::~ThreadTeamScope() { scoped_team = previous_; }

void parallel_for(int64_t tasks, int64_t grain, int threads, const TaskRange& run,
                  const std::function<void()>& poll) {
  if (tasks <= 0) return;
  const int useful = static_cast<int>(std::min<int64_t>(threads, tasks / grain));
  if (useful > 1 && scoped_team != nullptr) {
    return run_on_team(*scoped_team, tasks, grain, useful, run, poll);
  }
  if (useful <= 1 || is_in_pool) return run(0, tasks, 0);
  process_pool().run(tasks, grain, threads, useful, run, poll);
}

}  // namespace plait
