#include "runtime/recycling.h"

#include <deque>
#include <mutex>

namespace plait {
namespace {

/// The C library does as well below this.
constexpr int64_t smallest_bytes = int64_t{128} << 10;
constexpr int64_t capacity_bytes = int64_t{64} << 20;

class SpareBlocks {
 public:
  /// Never destroyed, since tensors with static lifetimes may return their memory last of all.
  static SpareBlocks& get() {
    static auto* const blocks = new SpareBlocks;
    return *blocks;
  }

  /// The latest block of this size, which is the likeliest to be in a cache, or null.
  Memory take(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) {
      if (block->first != bytes) continue;
      Memory memory = std::move(block->second);
      blocks_.erase(std::next(block).base());
      total_ -= bytes;
      return memory;
    }
    return nullptr;
  }

  void keep(int64_t bytes, Memory memory) {
    const std::scoped_lock lock(mutex_);
    blocks_.emplace_back(bytes, std::move(memory));
    for (total_ += bytes; total_ > capacity_bytes; blocks_.pop_front()) {
      total_ -= blocks_.front().first;
    }
  }

 private:
  std::mutex mutex_;
  /// Oldest first.
  std::deque<std::pair<int64_t, Memory>> blocks_;
  int64_t total_ = 0;
};

}  // namespace

Memory allocate_recycled(int64_t bytes) {
  if (bytes < smallest_bytes || bytes > capacity_bytes) return allocate(bytes);
  Memory block = SpareBlocks::get().take(bytes);
  if (!block) block = allocate(bytes);
  std::byte* start = block.get();
  return {start, [bytes, block = std::move(block)](std::byte*) mutable {
            SpareBlocks::get().keep(bytes, std::move(block));
          }};
}

}  // namespace plait
