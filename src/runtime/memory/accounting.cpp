#include "runtime/memory/accounting.h"

#include <atomic>
#include <limits>
#include <mutex>
#include <unordered_set>

#include "base/text.h"
#include "platform/pages.h"

namespace plait {
namespace {

constexpr int64_t no_limit = std::numeric_limits<int64_t>::max();

std::atomic<int64_t> bytes_in_use = 0;
std::atomic<int64_t> byte_limit = no_limit;

/// The list is never destroyed, since models with static lifetimes leave it last of all.
struct Keepers {
  static Keepers& get() {
    static auto* const keepers = new Keepers;
    return *keepers;
  }

  std::mutex mutex;
  std::unordered_set<const std::function<void(IdleMemory::Holders&)>*> all;
};

bool try_claim(int64_t bytes) {
  const int64_t total = bytes_in_use.fetch_add(bytes, std::memory_order_relaxed) + bytes;
  if (total <= byte_limit.load(std::memory_order_relaxed)) return true;
  return_bytes(bytes);
  return false;
}

}  // namespace

void claim_bytes(int64_t bytes) {
  if (try_claim(bytes)) return;
  release_memory();
  if (try_claim(bytes)) return;
  const auto described = [](int64_t size) { return describe_bytes(static_cast<double>(size)); };
  fail<Error>("out of memory: cannot allocate {} beside the {} in use, under the limit of {}",
              described(bytes), described(bytes_in_use), described(byte_limit));
}

void return_bytes(int64_t bytes) { bytes_in_use.fetch_sub(bytes, std::memory_order_relaxed); }

int64_t memory_in_use() { return bytes_in_use; }

void set_memory_limit(std::optional<int64_t> bytes) {
  if (bytes && *bytes < 0) fail<ArgumentError>("the memory limit is negative: {}", *bytes);
  byte_limit = bytes.value_or(no_limit);
}

/// Trims twice, because a workspace's memory goes to a pool when it is freed.
void release_memory() {
  for (int round = 0; round < 2; ++round) {
    IdleMemory::Holders idle;
    const std::scoped_lock lock(Keepers::get().mutex);
    for (const auto* trim : Keepers::get().all) (*trim)(idle);
  }
  trim_heap();
}

IdleMemory::IdleMemory(std::function<void(Holders&)> trim) : trim_(std::move(trim)) {
  const std::scoped_lock lock(Keepers::get().mutex);
  Keepers::get().all.insert(&trim_);
}

IdleMemory::~IdleMemory() {
  const std::scoped_lock lock(Keepers::get().mutex);
  Keepers::get().all.erase(&trim_);
}

}  // namespace plait
