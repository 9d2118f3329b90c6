#include "runtime/threads/job.h"

#include <algorithm>
#include <utility>

#include "base/containers.h"

namespace plait {

void Job::open(int threads, int64_t tasks, int64_t grain, const TaskRange& run) {
  if (count(groups_) < groups_of(threads)) groups_ = std::vector<Group>(groups_of(threads));
  first_ += std::exchange(tasks_, tasks);
  threads_ = threads;
  grain_ = grain;
  run_ = &run;
}

void Job::work(int thread) {
  const int groups = groups_of(threads_);
  const int64_t end = first_ + tasks_;
  try {
    for (int step = 0; step < groups; ++step) {
      const int group = (thread / threads_per_group + step) % groups;
      std::atomic<int64_t>& drained_to = groups_[group].drained_to.value;
      const int first = group * threads_per_group;
      const int members = std::min(threads_per_group, threads_ - first);
      for (int n = 0; n < members && drained_to != end; ++n) {
        drain(first + (thread % threads_per_group + n) % members, thread);
      }
      if (groups > 1 && drained_to != end) drained_to = end;
    }
  } catch (...) {
    const std::scoped_lock lock(failure_mutex_);
    if (!failure_) failure_ = std::current_exception();
  }
}

/// Takes pieces that shrink as the share does, so that all threads finish close together.
void Job::drain(int share, int thread) {
  std::atomic<int64_t>& next =
      groups_[share / threads_per_group].next[share % threads_per_group].value;
  const int64_t share_begin = tasks_ * share / threads_;
  const int64_t share_end = tasks_ * (share + 1) / threads_;
  for (;;) {
    int64_t seen = next;
    const int64_t begin = std::max(seen - first_, share_begin);
    if (begin >= share_end) return;
    const int64_t end = std::min(share_end, begin + std::max(grain_, (share_end - begin) / 4));
    if (next.compare_exchange_weak(seen, first_ + end)) (*run_)(begin, end, thread);
  }
}

void Job::rethrow_failure() {
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace plait
