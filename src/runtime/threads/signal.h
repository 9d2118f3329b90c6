#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace plait {

/// Workers spin long enough to bridge the gaps between the kernels of a run, so that they wake once
/// for it.
constexpr std::chrono::microseconds spin_time{500};

inline void relax() {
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

}  // namespace plait
