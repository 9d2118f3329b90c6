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

}  // namespace plait
