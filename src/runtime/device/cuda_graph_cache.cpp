#include "runtime/device/cuda_graph_cache.h"

#include <algorithm>

namespace plait {

void CudaGraphCache::run(Device& device, Sizes key, const std::function<void()>& work) {
  constexpr size_t capacity = 16;
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found != entries_.end()) {
    std::rotate(entries_.begin(), found, std::next(found));
  } else {
    entries_.push_front({std::move(key)});
    if (entries_.size() > capacity) entries_.pop_back();
  }
  // The first call does what a recording must not, such as loading code.
  Entry& entry = entries_.front();
  if (++entry.calls == 2) entry.replay = device.record(work);
  if (entry.replay) return entry.replay();
  work();
}

}  // namespace plait
