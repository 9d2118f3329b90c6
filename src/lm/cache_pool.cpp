#include "lm/cache_pool.h"

#include "base/containers.h"
#include "runtime/memory/array.h"

namespace plait::lm {

CachePool::CachePool(std::vector<CacheType> types)
    : caches(types.size()), types_(std::move(types)) {
  grow(/*is_page=*/false, 1);
  grow(/*is_page=*/true, 4);
}

bool CachePool::has_recurrent_states() const {
  return !std::ranges::all_of(types_, &CacheType::is_paged);
}

int64_t CachePool::page_bytes() const {
  int64_t bytes = 0;
  for (const auto& [is_paged, dtype, shape] : types_)
    bytes += is_paged ? checked_byte_count(dtype, shape) : 0;
  return bytes;
}

void CachePool::reserve(bool is_page, int64_t wanted) {
  const Stock& stock = stocks_[is_page ? 1 : 0];
  std::unique_lock lock(mutex_);
  const int64_t lacking = wanted - std::ssize(stock.free);
  lock.unlock();
  if (lacking > 0) grow(is_page, stock.capacity + lacking);
}

int64_t CachePool::take(bool is_page) {
  Stock& stock = stocks_[is_page ? 1 : 0];
  std::unique_lock lock(mutex_);
  if (stock.free.empty()) {
    lock.unlock();
    grow(is_page, 2 * stock.capacity);
    lock.lock();
  }
  return stock.free.extract(stock.free.begin()).value();
}

void CachePool::give_back(bool is_page, std::span<const int64_t> numbers) {
  const std::scoped_lock lock(mutex_);
  stocks_[is_page ? 1 : 0].free.insert(numbers.begin(), numbers.end());
}

/// One cache at a time is copied, so growing takes little more memory than the caches do.
void CachePool::grow(bool is_page, int64_t capacity) {
  Stock& stock = stocks_[is_page ? 1 : 0];
  // Memory is taken only as it is written, so allocating it all first costs nothing. If that fails,
  // no cache has changed.
  std::map<int, Array> larger;
  for (int n = 0; n < count(types_); ++n) {
    if (types_[n].is_paged != is_page) continue;
    larger[n] = Array::uninitialized(types_[n].dtype, joined({capacity}, types_[n].shape));
  }
  for (const auto& [n, array] : larger) {
    if (stock.capacity > 0) std::ranges::copy(caches[n].bytes(), array.data());
    caches[n] = Tensor::borrow(array.dtype, array.sizes, array.bytes(), array.memory);
  }
  const std::scoped_lock lock(mutex_);
  for (; stock.capacity < capacity; ++stock.capacity) stock.free.insert(stock.capacity);
}

}  // namespace plait::lm
