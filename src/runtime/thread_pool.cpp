#include "runtime/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/array.h"
#include "runtime/cores.h"
#include "runtime/float_mode.h"

namespace plait {
namespace {

/// Long enough to bridge the gaps between the kernels of a run, so that workers wake once for it.
constexpr std::chrono::microseconds spin_time{500};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// False if the time ran out first. Yields now and then, in case the awaited thread needs this
/// core.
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

/// The tasks that one thread starts on.
struct alignas(buffer_alignment) Share {
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
};

class ThreadPool {
 public:
  /// False if the pool is taken.
  bool try_run(int64_t tasks, int64_t grain, int threads, const TaskRange& run) {
    if (is_taken_.exchange(true)) return false;
    add_workers(threads - 1);
    run_ = &run;
    grain_ = grain;
    threads_ = std::min(threads, workers_ + 1);
    for (int thread = 0; thread < threads_; ++thread) {
      shares_[thread].next.store(tasks * thread / threads_, std::memory_order_relaxed);
      shares_[thread].end = tasks * (thread + 1) / threads_;
    }
    ++epoch_;
    job_opened_.notify();
    work(0);
    ++epoch_;
    worker_left_.wait_until([&] { return busy_workers_ == 0; });
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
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
      if (epoch_ == epoch && thread < threads_) work(thread);
      if (--busy_workers_ == 0) worker_left_.notify();
    }
  }

  void work(int thread) {
    try {
      for (int step = 0; step < threads_; ++step) {
        drain(shares_[(thread + step) % threads_], thread);
      }
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  /// Takes pieces that shrink as the share does, so that all threads finish close together.
  void drain(Share& share, int thread) {
    for (int64_t begin = share.next; begin < share.end; begin = share.next) {
      const int64_t end = std::min(share.end, begin + std::max(grain_, (share.end - begin) / 4));
      if (share.next.compare_exchange_weak(begin, end)) (*run_)(begin, end, thread);
    }
  }

  std::array<Share, maximum_threads> shares_;
  /// Odd while a job is open.
  alignas(buffer_alignment) std::atomic<uint64_t> epoch_ = 0;
  std::atomic<int> threads_ = 1;
  const TaskRange* run_ = nullptr;
  int64_t grain_ = 1;
  alignas(buffer_alignment) std::atomic<int> busy_workers_ = 0;
  std::atomic<bool> is_taken_ = false;
  int workers_ = 0;
  Signal job_opened_;
  Signal worker_left_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

/// Never destroyed, since its workers outlive main. A forked child has none of them and starts
/// anew.
ThreadPool& process_pool() {
  static ThreadPool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { new (&process_pool()) ThreadPool; });
    return new ThreadPool;
  }();
  return *pool;
}

}  // namespace

void parallel_for(int64_t tasks, int64_t grain, int threads, const TaskRange& run) {
  if (tasks <= 0) return;
  const int useful = static_cast<int>(std::min<int64_t>(threads, tasks / grain));
  if (useful <= 1 || !process_pool().try_run(tasks, grain, useful, run)) run(0, tasks, 0);
}

}  // namespace plait
