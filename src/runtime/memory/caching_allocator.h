#pragma once

#include <deque>
#include <mutex>

#include "runtime/memory/accounting.h"
#include "runtime/memory/array.h"

namespace plait {

/// Keeps large blocks for a while after they are freed. A loop then gets the same pages each time
/// round, and does not pay for fresh ones.
class CachingAllocator : public std::enable_shared_from_this<CachingAllocator> {
 public:
  /// How many bytes the allocator of the whole process keeps.
  static constexpr int64_t shared_capacity = int64_t{64} << 20;

  Memory allocate(int64_t bytes);
  void set_capacity(int64_t bytes);

 private:
  /// The latest block of this size, which is the likeliest to be in a cache, or null.
  Memory take(int64_t bytes);
  void keep(int64_t bytes, Memory memory);
  void trim(IdleMemory::Holders& holders);

  std::mutex mutex_;
  /// The idle blocks and their sizes, oldest first.
  std::deque<std::pair<int64_t, Memory>> blocks_;
  int64_t total_ = 0;
  int64_t capacity_ = shared_capacity;
  const IdleMemory idle_{[this](IdleMemory::Holders& holders) { trim(holders); }};
};

/// Allocates from the CachingAllocator of the whole process.
Memory allocate_cached(int64_t bytes);

}  // namespace plait
