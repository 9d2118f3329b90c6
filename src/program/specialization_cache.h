#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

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
    for (const std::shared_ptr<Entry>& entry : entries_under(key)) {
      if (!guards_hold(*entry->value)) continue;
      entry->last_use = ++clock_;
      return entry->value;
    }
    return nullptr;
  }

  void add(std::string_view key, Pointer value) {
    std::shared_ptr<Entry> evicted;
    const std::scoped_lock lock(mutex_);
    entries_.emplace(key, make_entry(std::move(value), ++clock_));
    if (entries_.size() <= capacity_) return;
    const auto last_use = [](const auto& item) { return item.second->last_use.load(); };
    evicted = entries_.extract(std::ranges::min_element(entries_, {}, last_use)).mapped();
  }

  /// Replaces each value whose key starts with `prefix`, or drops it if `replacement` gives null.
  void replace(std::string_view prefix, const std::function<Pointer(const Value&)>& replacement) {
    std::vector<std::shared_ptr<Entry>> replaced;
    const std::scoped_lock lock(mutex_);
    auto item = entries_.lower_bound(prefix);
    while (item != entries_.end() && item->first.starts_with(prefix)) {
      const Entry& old = *replaced.emplace_back(item->second);
      item->second = make_entry(replacement(*old.value), old.last_use);
      item = item->second->value ? std::next(item) : entries_.erase(item);
    }
  }

 private:
  struct Entry {
    Pointer value;
    std::atomic<uint64_t> last_use;
  };

  static std::shared_ptr<Entry> make_entry(Pointer value, uint64_t last_use) {
    return std::shared_ptr<Entry>(new Entry{std::move(value), last_use});
  }

  std::vector<std::shared_ptr<Entry>> entries_under(std::string_view key) {
    std::vector<std::shared_ptr<Entry>> found;
    const std::scoped_lock lock(mutex_);
    for (auto [item, end] = entries_.equal_range(key); item != end; ++item) {
      found.push_back(item->second);
    }
    return found;
  }

  const size_t capacity_;
  std::mutex mutex_;
  std::multimap<std::string, std::shared_ptr<Entry>, std::less<>> entries_;
  std::atomic<uint64_t> clock_ = 0;
};

}  // namespace plait
