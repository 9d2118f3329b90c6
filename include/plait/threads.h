#pragma once

#include <functional>
#include <memory>

#include "plait/error.h"

namespace plait {

/// Calls `member` on some threads at once, each with a number of its own from 0 up, and returns
/// when all have. It is what OpenMP's `parallel` does.
using ThreadTeam = std::function<void(const std::function<void(int)>& member)>;

/// While it lives, what this thread computes runs on the program's own threads rather than Plait's,
/// so that two pools do not spin on the same cores. Results are the same, however many take part.
class PLAIT_API ThreadTeamScope {
 public:
  explicit ThreadTeamScope(ThreadTeam team);
  ~ThreadTeamScope();
  ThreadTeamScope(const ThreadTeamScope&) = delete;
  ThreadTeamScope& operator=(const ThreadTeamScope&) = delete;

 private:
  ThreadTeam team_;
  const ThreadTeam* previous_;
};

/// For a host with a global lock, such as an interpreter. When a thread has to wait for another one
/// inside Plait, `hook` gets the wait, and must run it without that lock. Such a host also calls
/// the next two around each fork whose child will use Plait. For any other they run by themselves.
PLAIT_API void set_waiting_hook(void (*hook)(const std::function<void()>& wait));

/// Waits for the calls that other threads have under way, and holds back new ones.
PLAIT_API void prepare_fork();
PLAIT_API void finish_fork(bool is_child);

/// While it lives, a fork by another thread waits, as it does for a call of Plait's.
class PLAIT_API NoForkScope {
 public:
  NoForkScope();
  ~NoForkScope();
  NoForkScope(const NoForkScope&) = delete;
  NoForkScope& operator=(const NoForkScope&) = delete;
};

}  // namespace plait
