#pragma once

#include <list>

#include "lm/cache_pool.h"

namespace plait::lm {

/// The full pages of prompts, which any text that starts with the same tokens may share. A page
/// that no text holds stays until its memory is needed.
class PrefixCache {
 public:
  struct Entry;
  /// The entries of a text's first pages, in order.
  using Path = std::vector<Entry*>;

  explicit PrefixCache(CachePool& pool) : pool_(pool) {}
  ~PrefixCache();
  PrefixCache(const PrefixCache&) = delete;
  PrefixCache& operator=(const PrefixCache&) = delete;

  /// Holds as many whole pages of the start of `tokens` as there are.
  Path acquire(std::span<const int64_t> tokens);
  /// Takes over the page that follows `path` in `tokens`, and appends it. It does not, and gives
  /// false, if it has such a page already.
  bool publish(Path& path, std::span<const int64_t> tokens, int64_t page);
  void release(const Path& path);
  /// Frees the page that has been idle for longest. There must be one.
  void evict();

  int64_t pages() const { return std::ssize(entries_); }
  int64_t idle_pages() const { return std::ssize(idle_); }

  /// The serial number of the entry before, and the page's tokens.
  using Key = std::pair<int64_t, Tokens>;
  struct Entry {
    const Key* key = nullptr;
    int64_t serial = 0;
    int64_t page = 0;
    int64_t holders = 1;
    /// Its place in `idle_`, while it has no holder.
    std::list<Entry*>::iterator place = {};
  };

 private:
  static Key key_after(const Path& path, std::span<const int64_t> tokens);

  CachePool& pool_;
  std::map<Key, Entry> entries_;
  std::list<Entry*> idle_;
  int64_t last_serial_ = 0;
};

}  // namespace plait::lm
