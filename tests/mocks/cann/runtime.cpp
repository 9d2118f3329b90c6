#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <utility>

#include "mock.h"

// Two devices, their memory and their streams.

namespace cann {
namespace {

constexpr size_t device_bytes = size_t{16} << 30;

struct Context {
  int users = 0;
  size_t used_bytes = 0;
};

struct Block {
  std::unique_ptr<std::byte, decltype(&std::free)> memory;
  size_t bytes;
  Context* context;
};

struct Stream {
  Context* context;
  std::deque<std::pair<std::vector<Range>, Work>> pending = {};
};

struct Machine {
  bool is_initialized = false;
  std::array<Context, 2> contexts;
  std::list<Stream> streams;
  std::map<uintptr_t, Block> blocks;
  /// No address is used twice, and none is one that the host could follow.
  uintptr_t next_address = uintptr_t{0xA5} << 48;
};

Machine& machine() {
  static auto* const state = new Machine;
  return *state;
}

thread_local Context* current = nullptr;

Context& context_of(int32_t device) {
  if (!machine().is_initialized) throw Refusal{100001, "aclInit has not been called"};
  if (device < 0 || device >= std::ssize(machine().contexts))
    throw Refusal{107001, "no such device"};
  return machine().contexts[device];
}

Stream& stream_at(void* handle) {
  require_context();
  for (Stream& stream : machine().streams) {
    if (&stream == handle && stream.context == current) return stream;
  }
  violate("a stream is not one of the current context");
}

Range range_at(const void* address, size_t bytes, bool is_written) {
  return {reinterpret_cast<uintptr_t>(address), bytes, is_written};
}

void require_settled(const Range& range, const char* rule) {
  for (const Stream& stream : machine().streams) {
    for (const auto& [touched, work] : stream.pending) {
      const auto clashes = [&](const Range& other) {
        return other.overlaps(range) && (other.is_written || range.is_written);
      };
      if (std::ranges::any_of(touched, clashes)) violate(rule);
    }
  }
}

}  // namespace

void require_context() {
  if (current == nullptr || current->users == 0) throw Refusal{107002, "no current context"};
}

std::byte* host_address(const Range& range) {
  const auto after = machine().blocks.upper_bound(range.begin);
  if (after != machine().blocks.begin()) {
    const auto& [start, block] = *std::prev(after);
    const bool is_within = range.begin + range.bytes <= start + block.bytes;
    if (is_within && block.context == current) return block.memory.get() + (range.begin - start);
  }
  violate("memory is used that the current device has not allocated");
}

void enqueue(void* stream, std::vector<Range> touched, Work work) {
  Stream& queue = stream_at(stream);
  for (const Range& range : touched) host_address(range);
  queue.pending.emplace_back(std::move(touched), std::move(work));
}

extern "C" {

int aclInit(const char* /*configuration*/) {
  return guarded(__func__, [] {
    if (std::exchange(machine().is_initialized, true)) throw Refusal{100002, "already initialised"};
  });
}

const char* aclrtGetSocName() { return "mock"; }

int aclrtGetDeviceCount(uint32_t* count) {
  return guarded(__func__, [&] { *count = machine().contexts.size(); });
}

int aclrtSetDevice(int32_t device) {
  return guarded(__func__, [&] { ++(current = &context_of(device))->users; });
}

int aclrtResetDevice(int32_t device) {
  return guarded(__func__, [&] {
    if (context_of(device).users == 0) violate("a device is reset more often than it was set");
    --context_of(device).users;
    current = nullptr;
  });
}

int aclrtGetCurrentContext(void** context) {
  return guarded(__func__, [&] {
    require_context();
    *context = current;
  });
}

int aclrtSetCurrentContext(void* context) {
  return guarded(__func__, [&] {
    const auto is_it = [&](const Context& known) { return &known == context && known.users > 0; };
    if (std::ranges::none_of(machine().contexts, is_it)) violate("a context does not exist");
    current = static_cast<Context*>(context);
  });
}

int aclrtCreateStream(void** stream) {
  return guarded(__func__, [&] {
    require_context();
    *stream = &machine().streams.emplace_back(Stream{current});
  });
}

int aclrtSynchronizeStream(void* stream) {
  const auto drain = [&] {
    for (const auto& [touched, work] : std::exchange(stream_at(stream).pending, {})) work();
  };
  return guarded(__func__, drain, /*cleans_up=*/true);
}

int aclrtGetMemInfo(int attribute, size_t* free, size_t* total) {
  return guarded(__func__, [&] {
    require_context();
    if (attribute != 0 && attribute != 1) violate("an unknown kind of memory");
    *free = device_bytes - current->used_bytes;
    *total = device_bytes;
  });
}

int aclrtMalloc(void** address, size_t bytes, int policy) {
  return guarded(__func__, [&] {
    require_context();
    if (bytes == 0 || policy < 0 || policy > 5) violate("aclrtMalloc gets a bad size or policy");
    auto* memory = static_cast<std::byte*>(
        bytes <= device_bytes - current->used_bytes ? std::malloc(bytes) : nullptr);
    if (memory == nullptr) throw Refusal{207001, "out of memory"};
    // With this filling, memory that is read before it is written is NaN, or a negative index.
    std::memset(memory, 0xFF, std::min<size_t>(bytes, 1 << 24));
    const uintptr_t start = machine().next_address;
    machine().next_address += (bytes / 64 + 2) * 64;
    machine().blocks.emplace(start, Block{{memory, std::free}, bytes, current});
    current->used_bytes += bytes;
    *address = reinterpret_cast<void*>(start);  // NOLINT(performance-no-int-to-ptr)
  });
}

int aclrtFree(void* address) {
  return guarded(__func__, [&] {
    const auto found = machine().blocks.find(reinterpret_cast<uintptr_t>(address));
    if (found == machine().blocks.end()) violate("memory is freed twice, or was never allocated");
    require_settled(range_at(address, found->second.bytes, true), "memory in use is freed");
    found->second.context->used_bytes -= found->second.bytes;
    machine().blocks.erase(found);
  });
}

int aclrtMemcpy(void* to, size_t capacity, const void* from, size_t bytes, int kind) {
  return guarded(__func__, [&] {
    require_context();
    if (bytes > capacity || (kind != 1 && kind != 2))
      violate("aclrtMemcpy gets a bad size or kind");
    if (kind == 1) {
      require_settled(range_at(to, bytes, true), "memory in use is overwritten");
      std::memcpy(host_address(range_at(to, capacity, true)), from, bytes);
    } else {
      require_settled(range_at(from, bytes, false), "a result is read before synchronisation");
      std::memcpy(to, host_address(range_at(from, bytes, false)), bytes);
    }
  });
}

int aclrtMemcpyAsync(void* to, size_t capacity, const void* from, size_t bytes, int kind,
                     void* stream) {
  return guarded(__func__, [&] {
    const Range target = range_at(to, capacity, true);
    const Range source = range_at(from, bytes, false);
    if (bytes > capacity || kind != 3 || target.overlaps(source)) violate("a bad queued copy");
    enqueue(stream, {target, source},
            [=] { std::memcpy(host_address(target), host_address(source), bytes); });
  });
}

int aclrtMemsetAsync(void* to, size_t capacity, int32_t value, size_t bytes, void* stream) {
  return guarded(__func__, [&] {
    const Range target = range_at(to, capacity, true);
    if (bytes > capacity) violate("aclrtMemsetAsync passes the capacity");
    enqueue(stream, {target}, [=] { std::memset(host_address(target), value, bytes); });
  });
}

}  // extern "C"
}  // namespace cann
