#pragma once

#include <atomic>
#include <exception>
#include <thread>

#include "plait/cancellation.h"
#include "runtime/threads/thread_pool.h"

namespace plait {

/// Throws if one of this thread's CancellationScopes says so. A poll may wait for an interpreter,
/// so the caller must hold no lock that building a graph or reading a variable takes.
void poll_cancellation();

/// Whether this thread has a CancellationScope.
bool may_be_cancelled();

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
