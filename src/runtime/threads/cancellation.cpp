#include "runtime/threads/cancellation.h"

#include <algorithm>
#include <vector>

#include "base/containers.h"
#include "platform/process.h"

namespace plait {
namespace {

thread_local std::vector<const std::function<void()>*> polls;

thread_local Interruption* current_interruption = nullptr;

/// Counts the forks between the first call of this function and the current process.
int forks_so_far() {
  static std::atomic<int> forks = [] {
    call_in_forked_child([] { ++forks; });
    return 0;
  }();
  return forks;
}

}  // namespace

CancellationScope::CancellationScope(const Cancellation& cancellation)
    : CancellationScope([cancellation] {
        if (cancellation.is_cancelled()) throw CancelledError("the call was cancelled");
      }) {}

CancellationScope::CancellationScope(std::function<void()> poll) : poll_(std::move(poll)) {
  if (!poll_) throw ArgumentError("the function to poll is empty");
  polls.push_back(&poll_);
}

CancellationScope::~CancellationScope() { std::erase(polls, &poll_); }

/// The scopes are visited by position, since a poll may open and close scopes of its own.
void poll_cancellation() {
  for (size_t n = 0; n < polls.size(); ++n) (*polls[n])();
}

bool may_be_cancelled() { return !polls.empty(); }

void Interruption::run(int64_t tasks, int64_t grain, int threads, int64_t tasks_per_poll,
                       const TaskRange& body) {
  const int forks = forks_so_far();
  const auto in_pieces = [&](int64_t begin, int64_t end, int thread) {
    const ScopedValue<Interruption*> scope(current_interruption, this);
    for (; begin < end && !poll(); begin += tasks_per_poll) {
      body(begin, std::min(begin + tasks_per_poll, end), thread);
    }
  };
  try {
    parallel_for(tasks, grain, threads, std::cref(in_pieces), [this] { poll(); });
  } catch (...) {
    // A kernel that is written in C++ leaves by throwing.
    if (!is_stopped_) throw;
  }
  if (is_stopped_) std::rethrow_exception(reason_);
  // The child of a poll that forked lacks the threads that had taken some of the tasks.
  if (threads > 1 && forks_so_far() != forks) {
    throw Error("the process forked in the middle of this call, so the child must make it again");
  }
}

bool Interruption::is_stopping() noexcept {
  return current_interruption != nullptr && current_interruption->poll();
}

bool Interruption::poll() noexcept {
  if (is_stopped_ || std::this_thread::get_id() != caller_) return is_stopped_;
  try {
    // A poll may run a signal handler, whose own kernels are no part of this launch.
    const ScopedValue<Interruption*> outside(current_interruption, nullptr);
    poll_cancellation();
  } catch (...) {
    reason_ = std::current_exception();
    is_stopped_ = true;
  }
  return is_stopped_;
}

}  // namespace plait
