#include "runtime/threads/cancellation.h"

#include <vector>

namespace plait {
namespace {

thread_local std::vector<const std::function<void()>*> polls;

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

}  // namespace plait
