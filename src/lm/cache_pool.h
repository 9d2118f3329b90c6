#pragma once

#include <mutex>

#include "lm/step.h"

namespace plait::lm {

/// The caches of all texts of one model. A text has some pages in each KV cache, and one slot in
/// each recurrent state. Memory is taken from the system only as it is written.
class CachePool {
 public:
  explicit CachePool(std::vector<CacheType> types);

  /// Gives the number of a free page or slot, and grows the caches if there is none.
  int64_t take(bool is_page);
  /// Any thread may call this at any time. All else is for the thread whose turn it is.
  void give_back(bool is_page, std::span<const int64_t> numbers);

  /// Grows the caches until so many pages or slots are free.
  void reserve(bool is_page, int64_t wanted);

  bool has_recurrent_states() const;
  /// The memory of one page of each KV cache.
  int64_t page_bytes() const;

  /// The current value of each cache, which a step overwrites.
  Tensors caches;

 private:
  struct Stock {
    int64_t capacity = 0;
    /// The lowest go first, so that few are ever written.
    std::set<int64_t> free;
  };

  void grow(bool is_page, int64_t capacity);

  const std::vector<CacheType> types_;
  std::mutex mutex_;
  /// The slots, and then the pages.
  std::array<Stock, 2> stocks_;
};

}  // namespace plait::lm
