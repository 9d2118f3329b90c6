#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/containers.h"

namespace plait {

/// Compiled code, found by a key and then by its guards. Past its capacity, the entry that was used
/// longest ago goes.
///
/// Any thread may use the cache at any time. Guards and destructors may take long or run a user's
/// code, so neither runs under the lock.
template <class Value>
class SpecializationCache {
 public:
  using Pointer = std::shared_ptr<const Value>;

  explicit SpecializationCache(size_t capacity) : capacity_(capacity) {}

  /// The oldest value under `key` whose guards hold, or null.
  template <class Guards>
  Pointer find(std::string_view key, const Guards& guards_hold) {
    std::unique_lock lock(mutex_);
    const auto found = buckets_.find(key);
    if (found == buckets_.end()) return nullptr;
    const std::shared_ptr<const Bucket> bucket = found->second;
    lock.unlock();
    for (const Entry& entry : *bucket) {
      if (!guards_hold(*entry.value)) continue;
      if (*entry.last_use != clock_) *entry.last_use = ++clock_;
      return entry.value;
    }
    return nullptr;
  }

  void add(std::string_view key, Pointer value) {
    Retired retired;
    const std::scoped_lock lock(mutex_);
    const auto own = buckets_.try_emplace(std::string(key), std::make_shared<Bucket>()).first;
    const Entry added{std::move(value), std::make_shared<std::atomic<uint64_t>>(++clock_)};
    set_bucket(own, joined(*own->second, {added}), retired);
    if (size_ <= capacity_) return;
    const auto last_use = [](const Entry& entry) { return entry.last_use->load(); };
    const auto oldest = std::ranges::min_element(buckets_, {}, [&](const auto& item) {
      return last_use(std::ranges::min(*item.second, {}, last_use));
    });
    Bucket rest = *oldest->second;
    rest.erase(std::ranges::min_element(rest, {}, last_use));
    set_bucket(oldest, std::move(rest), retired);
  }

  /// Removes the values whose keys start with `prefix`, and gives them with their keys.
  std::vector<std::pair<std::string, Pointer>> take(std::string_view prefix) {
    std::vector<std::pair<std::string, Pointer>> taken;
    const std::scoped_lock lock(mutex_);
    auto item = buckets_.lower_bound(prefix);
    for (; item != buckets_.end() && item->first.starts_with(prefix); item = buckets_.erase(item)) {
      for (const Entry& entry : *item->second) taken.emplace_back(item->first, entry.value);
    }
    size_ -= taken.size();
    return taken;
  }

 private:
  struct Entry {
    Pointer value;
    std::shared_ptr<std::atomic<uint64_t>> last_use;
  };
  /// The entries of one key, oldest first. A bucket is replaced rather than changed, so that a
  /// search can go on without the lock.
  using Bucket = std::vector<Entry>;
  using Buckets = std::map<std::string, std::shared_ptr<const Bucket>, std::less<>>;
  using Retired = std::vector<std::shared_ptr<const Bucket>>;

  void set_bucket(Buckets::iterator item, Bucket entries, Retired& retired) {
    size_ = size_ - item->second->size() + entries.size();
    retired.push_back(std::exchange(item->second, std::make_shared<Bucket>(std::move(entries))));
    if (item->second->empty()) buckets_.erase(item);
  }

  const size_t capacity_;
  std::mutex mutex_;
  Buckets buckets_;
  size_t size_ = 0;
  std::atomic<uint64_t> clock_ = 0;
};

}  // namespace plait
