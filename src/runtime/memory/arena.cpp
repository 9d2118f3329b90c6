#include "runtime/memory/arena.h"

#include <mutex>
#include <utility>

#include "runtime/device/device.h"

namespace plait {

/// A small program that shares the block must not keep a large one's memory alive after it.
Arena::~Arena() {
  if (!is_held_ && !(block_ && block_->try_claim())) return;
  if (block_->capacity <= most_reserved_) {
    block_->memory.reset();
    block_->capacity = 0;
  }
  block_->unclaim();
}

std::shared_ptr<Arena::Block> Arena::claim_from_pool(int64_t bytes) {
  // The pool is never destroyed, since programs with static lifetimes may run last of all.
  static auto* const mutex = new std::mutex;
  static auto* const pool = new std::vector<std::weak_ptr<Block>>;
  const auto misfit = [&](const Block& block) {
    return std::pair(block.capacity < bytes, std::abs(block.capacity - bytes));
  };
  const std::scoped_lock lock(*mutex);
  std::erase_if(*pool, std::mem_fn(&std::weak_ptr<Block>::expired));
  std::shared_ptr<Block> best;
  for (const std::weak_ptr<Block>& entry : *pool) {
    std::shared_ptr<Block> block = entry.lock();
    if (!block || !block->try_claim()) continue;
    if (!best || misfit(*block) < misfit(*best)) std::swap(block, best);
    if (block) block->unclaim();
  }
  if (!best) pool->push_back(best = std::make_shared<Block>());
  return best;
}

void Arena::reserve(int64_t bytes, int64_t kept) {
  most_reserved_ = std::max(most_reserved_, bytes);
  is_held_ = is_held_ || (block_ && block_->try_claim());
  const auto fits = [&] { return block_->memory && bytes <= block_->capacity; };
  if (is_held_ && fits()) return;
  if (device_ == nullptr && kept == 0) {
    release();
    block_ = claim_from_pool(bytes);
  } else if (!is_held_) {
    block_ = std::make_shared<Block>();
  }
  is_held_ = true;
  if (fits()) return;
  Memory old = std::exchange(block_->memory, nullptr);
  if (kept == 0) old.reset();
  block_->capacity = 0;
  block_->memory = allocate_on(device_, bytes);
  block_->capacity = bytes;
  if (kept == 0) return;
  copy_elements({DType::UInt8, {kept}, old, device_},
                {DType::UInt8, {kept}, block_->memory, device_});
}

void Arena::release() {
  if (std::exchange(is_held_, false)) block_->unclaim();
}

Memory Arena::trim() {
  if (!block_ || !block_->try_claim()) return nullptr;
  Memory memory = std::exchange(block_->memory, nullptr);
  block_->capacity = 0;
  block_->unclaim();
  return memory;
}

}  // namespace plait
