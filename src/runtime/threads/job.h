#pragma once

#include <array>
#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/memory/array.h"
#include "runtime/threads/thread_pool.h"

namespace plait {

/// Threads keep their accounts in groups of this many. So no cache line is written by all threads,
/// and no thread reads a line of each of the others.
constexpr int threads_per_group = 8;

constexpr int groups_of(int threads) {
  return (threads + threads_per_group - 1) / threads_per_group;
}

/// The tasks of one call of `parallel_for` after another, which are balanced by work stealing.
class Job {
 public:
  /// No thread may be at `work` meanwhile.
  void open(int threads, int64_t tasks, int64_t grain, const TaskRange& run);
  /// Returns once all tasks have been taken, or one of this thread's has failed.
  void work(int thread);
  /// Throws what the first failed task threw, if any did.
  void rethrow_failure();

 private:
  /// The tasks are numbered on from those of the earlier calls. What those left in a counter is
  /// then too low to count, so opening a job writes to no thread's line.
  struct alignas(buffer_alignment) Counter {
    std::atomic<int64_t> value = 0;
  };
  struct Group {
    /// For each thread, the first task of its share that nobody has taken.
    std::array<Counter, threads_per_group> next;
    /// The end of the last job of which all these shares were taken.
    Counter drained_to;
  };

  void drain(int share, int thread);

  std::vector<Group> groups_;
  const TaskRange* run_ = nullptr;
  int threads_ = 1;
  int64_t first_ = 0;
  int64_t tasks_ = 0;
  int64_t grain_ = 1;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

}  // namespace plait
