#pragma once

#include <atomic>
#include <memory>

#include "runtime/memory/array.h"

namespace plait {

/// The block of memory that holds one call's temporaries. All programs on the host share one pool
/// of blocks, so the process keeps as many as there have been concurrent calls, however many
/// programs it has. A device's block stays with its owner, since recorded launches hold its
/// address.
class Arena {
 public:
  explicit Arena(Device* device) : device_(device) {}
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// Holds at least so many bytes until `release`. Growing moves the memory, and preserves only the
  /// first `kept` bytes of what the arena held.
  void reserve(int64_t bytes, int64_t kept);
  void release();
  /// Takes the memory out of a block that no call is using. The next call allocates again.
  Memory trim();

  std::byte* data() const { return block_->memory.get(); }
  int64_t capacity() const { return block_->capacity; }

 private:
  struct Block {
    bool try_claim() { return !is_claimed.exchange(true, std::memory_order_acquire); }
    void unclaim() { is_claimed.store(false, std::memory_order_release); }

    std::atomic<bool> is_claimed = true;
    Memory memory;
    int64_t capacity = 0;
  };

  /// The smallest idle block that is large enough, or else the largest, or else a new one.
  static std::shared_ptr<Block> claim_from_pool(int64_t bytes);

  Device* const device_;
  /// The next call tries this block first, which takes no lock. A block lives while any arena has
  /// it.
  std::shared_ptr<Block> block_;
  bool is_held_ = false;
  int64_t most_reserved_ = 0;
};

}  // namespace plait
