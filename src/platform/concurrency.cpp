#include "platform/concurrency.h"

#include <pthread.h>

#include <vector>

#include "plait/threads.h"

namespace plait {
namespace {

enum class ForkPhase : uint8_t { None, Draining, Forking };

std::atomic<ForkPhase> fork_phase = ForkPhase::None;
std::atomic<int> guarded_threads = 0;
thread_local int guard_depth = 0;
std::atomic<void (*)(const std::function<void()>&)> waiting_hook = nullptr;

std::vector<void (*)(bool)>& fork_handlers() {
  static auto* const handlers = new std::vector<void (*)(bool)>;
  return *handlers;
}

/// Forks are rare, and polling leaves the child no condition variable in an unknown state.
void sleep_until(const std::function<bool()>& is_done) {
  if (is_done()) return;
  wait_for_others([&] {
    while (!is_done()) std::this_thread::sleep_for(std::chrono::microseconds(100));
  });
}

/// A host with a lock of its own may hold it inside `fork`, where the threads that are waited for
/// could never get it. Such a host calls the two halves itself.
template <void (*Half)()>
void unless_the_host_does() {
  if (waiting_hook == nullptr) Half();
}

void finish_in_parent() { finish_fork(false); }
void finish_in_child() { finish_fork(true); }

}  // namespace

void set_waiting_hook(void (*hook)(const std::function<void()>& wait)) { waiting_hook = hook; }

void wait_for_others(const std::function<void()>& wait) {
  const auto hook = waiting_hook.load();
  hook != nullptr ? hook(wait) : wait();
}

void LockOwner::refuse_reentry(std::string_view message) const {
  if (thread_ == std::this_thread::get_id()) throw Error(std::string(message));
}

void ForkGuard::enter(Kind kind) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(unless_the_host_does<prepare_fork>, unless_the_host_does<finish_in_parent>,
                     unless_the_host_does<finish_in_child>);
  if (guard_depth++ > 0) return;
  const ForkPhase barred = kind == Kind::Call ? ForkPhase::Draining : ForkPhase::Forking;
  for (++guarded_threads; fork_phase >= barred; ++guarded_threads) {
    --guarded_threads;
    sleep_until([&] { return fork_phase < barred; });
  }
}

void ForkGuard::leave() {
  if (--guard_depth == 0) --guarded_threads;
}

NoForkScope::NoForkScope() { ForkGuard::enter(ForkGuard::Kind::Call); }
NoForkScope::~NoForkScope() { ForkGuard::leave(); }

/// From here to `finish_fork` only this thread counts as having a guard, so that it may use Plait.
void prepare_fork() {
  const bool was_guarded = guard_depth++ > 0;
  // Two threads that fork at once, both from inside a call, must not wait for each other.
  if (was_guarded) --guarded_threads;
  sleep_until([] {
    ForkPhase expected = ForkPhase::None;
    return fork_phase.compare_exchange_strong(expected, ForkPhase::Draining);
  });
  sleep_until([] { return guarded_threads == 0; });
  fork_phase = ForkPhase::Forking;
  sleep_until([] { return guarded_threads == 0; });
}

void finish_fork(bool is_child) {
  for (const auto handler : fork_handlers()) handler(is_child);
  if (is_child) guarded_threads = 0;
  if (--guard_depth > 0) ++guarded_threads;
  fork_phase = ForkPhase::None;
}

void ForkGuard::after_each_fork(void (*handler)(bool is_child)) {
  fork_handlers().push_back(handler);
}

}  // namespace plait
