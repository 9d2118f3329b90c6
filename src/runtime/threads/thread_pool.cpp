#include "runtime/threads/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "plait/threads.h"
#include "platform/cores.h"
#include "platform/float_mode.h"
#include "platform/process.h"
#include "runtime/memory/array.h"

namespace plait {
namespace {

/// Workers spin long enough to bridge the gaps between the kernels of a run, so that workers wake
/// once for it.
constexpr std::chrono::microseconds spin_time{500};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Gives false if the time ran out first. The loop yields now and then, in case the awaited thread
/// needs this core.
template <class Condition>
bool spin_until(const Condition& is_ready) {
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  do {
    for (int attempt = 0; attempt < 512; ++attempt) {
      if (is_ready()) return true;
      relax();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// Lets threads wait for a condition on atomics: by spinning at first, then asleep.
class Signal {
 public:
  template <class Condition>
  void wait_until(const Condition& is_ready) {
    if (spin_until(is_ready)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, is_ready);
    --sleepers_;
  }

  /// Waits in the same way, and calls `poll` now and then unless that is empty.
  template <class Condition>
  void wait_until(const Condition& is_ready, const std::function<void()>& poll) {
    constexpr std::chrono::milliseconds period{5};
    if (!poll) return wait_until(is_ready);
    if (spin_until(is_ready)) return;
    for (; !is_ready(); poll()) {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      changed_.wait_for(lock, period, is_ready);
      --sleepers_;
    }
  }

  void notify() {
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

/// The tasks that one thread starts on, and that the others steal from once theirs are done.
struct alignas(buffer_alignment) Share {
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
};

/// One call of `parallel_for`, whose tasks are balanced by work stealing.
class Job {
 public:
  /// Each thread gets one of `shares`.
  void open(std::span<Share> shares, int64_t tasks, int64_t grain, const TaskRange& run) {
    shares_ = shares;
    grain_ = grain;
    run_ = &run;
    const int64_t threads = std::ssize(shares);
    for (int thread = 0; thread < threads; ++thread) {
      shares[thread].next.store(tasks * thread / threads, std::memory_order_relaxed);
      shares[thread].end = tasks * (thread + 1) / threads;
    }
  }

  void work(int thread) {
    try {
      for (size_t step = 0; step < shares_.size(); ++step) {
        drain(shares_[(thread + step) % shares_.size()], thread);
      }
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  std::exception_ptr take_failure() { return std::exchange(failure_, nullptr); }

 private:
  /// Takes pieces that shrink as the share does, so that all threads finish close together.
  void drain(Share& share, int thread) {
    for (int64_t begin = share.next; begin < share.end; begin = share.next) {
      const int64_t end = std::min(share.end, begin + std::max(grain_, (share.end - begin) / 4));
      if (share.next.compare_exchange_weak(begin, end)) (*run_)(begin, end, thread);
    }
  }

  std::span<Share> shares_;
  const TaskRange* run_ = nullptr;
  int64_t grain_ = 1;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

class ThreadPool {
 public:
  /// Runs the tasks, or gives false if the pool is taken.
  bool try_run(int64_t tasks, int64_t grain, int threads, const TaskRange& run,
               const std::function<void()>& poll) {
    if (is_taken_.exchange(true)) return false;
    add_workers(threads - 1);
    threads_ = std::min(threads, workers_ + 1);
    job_.open(std::span(shares_).first(threads_), tasks, grain, run);
    ++epoch_;
    job_opened_.notify();
    job_.work(0);
    ++epoch_;
    worker_left_.wait_until([&] { return busy_workers_ == 0; }, poll);
    const std::exception_ptr failure = job_.take_failure();
    is_taken_ = false;
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  void add_workers(int wanted) {
    try {
      for (; workers_ < wanted; ++workers_) {
        std::thread([this, thread = workers_ + 1] { serve(thread); }).detach();
      }
    } catch (const std::exception&) {
      return;  // The threads that exist do the work.
    }
  }

  [[noreturn]] void serve(int thread) {
    const DefaultFloatMode mode;
    for (uint64_t served = 0;;) {
      uint64_t epoch = 0;
      job_opened_.wait_until([&] {
        epoch = epoch_;
        return epoch % 2 == 1 && epoch != served && thread < threads_;
      });
      served = epoch;
      // The caller closes the job and then waits for busy workers, so one that still finds the job
      // open after announcing itself may use it.
      ++busy_workers_;
      if (epoch_ == epoch && thread < threads_) job_.work(thread);
      if (--busy_workers_ == 0) worker_left_.notify();
    }
  }

  std::array<Share, maximum_threads> shares_;
  /// The epoch is odd while a job is open.
  alignas(buffer_alignment) std::atomic<uint64_t> epoch_ = 0;
  std::atomic<int> threads_ = 1;
  Job job_;
  alignas(buffer_alignment) std::atomic<int> busy_workers_ = 0;
  std::atomic<bool> is_taken_ = false;
  int workers_ = 0;
  Signal job_opened_;
  Signal worker_left_;
};

/// The pool is never destroyed, since its workers outlive main. A forked child has none of them and
/// starts anew.
ThreadPool& process_pool() {
  static ThreadPool* pool = [] {
    call_in_forked_child([] { new (&process_pool()) ThreadPool; });
    return new ThreadPool;
  }();
  return *pool;
}

thread_local const ThreadTeam* scoped_team = nullptr;

void run_on_team(const ThreadTeam& team, int64_t tasks, int64_t grain, int threads,
                 const TaskRange& run, const std::function<void()>& poll) {
  std::vector<Share> shares(threads);
  Job job;
  job.open(shares, tasks, grain, run);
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
  if (const std::exception_ptr failure = job.take_failure()) std::rethrow_exception(failure);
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
  if (useful <= 1 || !process_pool().try_run(tasks, grain, useful, run, poll)) run(0, tasks, 0);
}

}  // namespace plait
