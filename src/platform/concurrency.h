#pragma once

#include <atomic>
#include <functional>
#include <string_view>
#include <thread>

// These tools keep Plait's locks from deadlocking with a host's own lock, with a handler that calls
// back into Plait, and across a fork.

namespace plait {

/// Runs `wait`, which blocks until another thread has done something, through the hook that the
/// host has given to `set_waiting_hook`.
void wait_for_others(const std::function<void()>& wait);

/// Remembers the thread that holds a lock under which a user's code may run.
class LockOwner {
 public:
  /// Throws Error with `message` if the owner is this thread, which would wait for itself forever.
  void refuse_reentry(std::string_view message) const;

  /// Names this thread as the owner while it lives.
  class Scope {
   public:
    explicit Scope(LockOwner& owner) : owner_(owner) { owner.thread_ = std::this_thread::get_id(); }
    ~Scope() { owner_.thread_ = std::thread::id(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    LockOwner& owner_;
  };

 private:
  std::atomic<std::thread::id> thread_;
};

/// A fork waits until no other thread has a ForkGuard. The child then inherits no lock that is
/// held, and no state that is half written.
class ForkGuard {
 public:
  enum class Kind : uint8_t {
    /// A call from the user. Once a fork is waiting no new one starts, so that the wait ends.
    Call,
    /// A short critical section, which a worker may need in order to finish another thread's call.
    Section,
  };

  explicit ForkGuard(Kind kind) { enter(kind); }
  ~ForkGuard() { leave(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

  static void enter(Kind kind);
  static void leave();

  /// `handler` is called on both sides of each fork, before other threads go on.
  static void after_each_fork(void (*handler)(bool is_child));
};

}  // namespace plait
