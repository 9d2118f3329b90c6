#include "lm/prefix_cache.h"

#include <ranges>

namespace plait::lm {

PrefixCache::~PrefixCache() {
  for (const auto& [key, entry] : entries_) pool_.give_back(/*is_page=*/true, {&entry.page, 1});
}

PrefixCache::Key PrefixCache::key_after(const Path& path, std::span<const int64_t> tokens) {
  const auto page = tokens.subspan(path.size() * kv_page_size, kv_page_size);
  return {path.empty() ? 0 : path.back()->serial, Tokens(page.begin(), page.end())};
}

PrefixCache::Path PrefixCache::acquire(std::span<const int64_t> tokens) {
  Path path;
  while ((path.size() + 1) * kv_page_size <= tokens.size()) {
    const auto found = entries_.find(key_after(path, tokens));
    if (found == entries_.end()) break;
    if (found->second.holders++ == 0) idle_.erase(found->second.place);
    path.push_back(&found->second);
  }
  return path;
}

bool PrefixCache::publish(Path& path, std::span<const int64_t> tokens, int64_t page) {
  const auto [entry, is_new] = entries_.try_emplace(key_after(path, tokens));
  if (!is_new) return false;
  entry->second = {&entry->first, ++last_serial_, page};
  path.push_back(&entry->second);
  return true;
}

/// A page is of no use without those before it, so the last is the first to go.
void PrefixCache::release(const Path& path) {
  for (Entry* entry : path | std::views::reverse) {
    if (--entry->holders == 0) entry->place = idle_.insert(idle_.end(), entry);
  }
}

void PrefixCache::evict() {
  const auto oldest = entries_.extract(*idle_.front()->key);
  idle_.pop_front();
  pool_.give_back(/*is_page=*/true, {&oldest.mapped().page, 1});
}

}  // namespace plait::lm
