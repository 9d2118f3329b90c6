#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "plait/error.h"

namespace plait {

/// A flag with which one thread stops the work of others. Copies share it.
class Cancellation {
 public:
  /// Safe to call from any thread, and from a signal handler. It cannot be undone.
  void cancel() const { *flag_ = true; }
  bool is_cancelled() const { return *flag_; }

 private:
  std::shared_ptr<std::atomic<bool>> flag_ = std::make_shared<std::atomic<bool>>(false);
};

/// While it lives, what this thread compiles or runs can be stopped, even in the middle of a
/// kernel on the CPU. The call then throws, and leaves all state as it was. One that overwrites
/// state in place can be stopped until it starts to do so.
class PLAIT_API CancellationScope {
 public:
  /// The call throws CancelledError.
  explicit CancellationScope(const Cancellation& cancellation);
  /// `poll` is called often, and stops the call by throwing.
  explicit CancellationScope(std::function<void()> poll);
  ~CancellationScope();
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;

 private:
  std::function<void()> poll_;
};

}  // namespace plait
