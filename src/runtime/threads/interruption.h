#pragma once

#include <atomic>
#include <exception>
#include <thread>

#include "runtime/threads/thread_pool.h"

namespace plait {

/// Lets a CancellationScope stop one long launch of a kernel. Only the thread that makes this
/// object has the scopes, so that thread polls them, and the others watch a flag.
class Interruption {
 public:
  /// Does what `parallel_for` does, and polls after every `tasks_per_poll` tasks. Once all threads
  /// have stopped, it throws what a poll threw.
  void run(int64_t tasks, int64_t grain, int threads, int64_t tasks_per_poll,
           const TaskRange& body);

  /// Whether the launch that this thread works on is being stopped, so that its results do not
  /// matter. It is the KernelPoll of kernels whose single tasks are long.
  static bool is_stopping() noexcept;

 private:
  bool poll() noexcept;

  const std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<bool> is_stopped_ = false;
  std::exception_ptr reason_;
};

}  // namespace plait
