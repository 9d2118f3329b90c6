#include "runtime/memory/caching_allocator.h"

namespace plait {
namespace {

/// For smaller blocks, the C library's allocator does as well.
constexpr int64_t smallest_bytes = int64_t{128} << 10;

}  // namespace

Memory CachingAllocator::allocate(int64_t bytes) {
  if (bytes < smallest_bytes) return plait::allocate(bytes);
  Memory block = take(bytes);
  if (!block) block = plait::allocate(bytes);
  std::byte* start = block.get();
  return {start, [home = weak_from_this(), bytes, block = std::move(block)](std::byte*) mutable {
            Memory freed = std::move(block);
            if (const auto allocator = home.lock()) allocator->keep(bytes, std::move(freed));
          }};
}

void CachingAllocator::set_capacity(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  capacity_ = bytes;
}

Memory CachingAllocator::take(int64_t bytes) {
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

void CachingAllocator::keep(int64_t bytes, Memory memory) {
  const std::scoped_lock lock(mutex_);
  if (bytes > capacity_) return;
  blocks_.emplace_back(bytes, std::move(memory));
  for (total_ += bytes; total_ > capacity_; blocks_.pop_front()) total_ -= blocks_.front().first;
}

void CachingAllocator::trim(IdleMemory::Holders& holders) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [bytes, memory] : blocks_) holders.push_back(memory);
  blocks_.clear();
  total_ = 0;
}

Memory allocate_cached(int64_t bytes) {
  // The allocator is never destroyed, since tensors with static lifetimes may return their memory
  // last of all.
  static auto* const shared = new std::shared_ptr(std::make_shared<CachingAllocator>());
  return (*shared)->allocate(bytes);
}

}  // namespace plait
