#include "runtime/device/device.h"

#include <atomic>
#include <bit>
#include <memory>

#include "base/text.h"
#include "plait/device.h"
#include "runtime/memory/caching_allocator.h"

namespace plait {
namespace {

/// There are eight sizes to each doubling, so that a tensor that grows a little still finds its old
/// block.
int64_t size_class(int64_t bytes) {
  constexpr int64_t smallest = 512;
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  return align_up(std::max(bytes, smallest), std::max(power / 8, smallest));
}

/// The handler is never destroyed, since it may belong to an interpreter that is gone by then.
auto& out_of_memory_handler() {
  static auto* const handler = new std::atomic<std::shared_ptr<const std::function<void()>>>;
  return *handler;
}

}  // namespace

void set_out_of_memory_handler(std::function<void()> handler) {
  out_of_memory_handler() =
      handler ? std::make_shared<const std::function<void()>>(std::move(handler)) : nullptr;
}

Memory Device::allocate(int64_t bytes) {
  const int64_t room = size_class(std::clamp<int64_t>(bytes, 0, memory_bytes_));
  std::byte* block = nullptr;
  if (bytes <= memory_bytes_) {
    block = take_spare(room);
    if (block == nullptr) block = obtain(room);
    if (block == nullptr) {
      release_memory();
      block = obtain(room);
    }
    if (const auto handler = block == nullptr ? out_of_memory_handler().load() : nullptr) {
      (*handler)();
      block = obtain(room);
    }
  }
  if (block == nullptr) {
    fail<Error>("out of memory on the device {}: cannot allocate {} of its {}", quote(name_),
                describe_bytes(static_cast<double>(bytes)),
                describe_bytes(static_cast<double>(memory_bytes_)));
  }
  return {block, [this, room](std::byte* freed) { keep_spare(freed, room); }};
}

std::byte* Device::take_spare(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto [first, end] = spare_.equal_range(bytes);
  if (first == end) return nullptr;
  spare_bytes_ -= bytes;
  return spare_.extract(std::prev(end)).mapped();
}

/// Other libraries in the process want the device's memory too.
void Device::keep_spare(std::byte* block, int64_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    spare_.emplace(bytes, block);
    spare_bytes_ += bytes;
  }
  trim(memory_bytes_ / 4);
}

void Device::trim(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  while (spare_bytes_ > bytes) {
    const auto largest = spare_.extract(std::prev(spare_.end()));
    spare_bytes_ -= largest.key();
    release(largest.mapped());
  }
}

std::string device_name(std::string_view kind, int number) {
  return number == 0 ? std::string(kind) : text("{}:{}", kind, number);
}

Memory allocate_on(Device* device, int64_t bytes) {
  return device != nullptr ? device->allocate(bytes) : allocate_cached(bytes);
}

void copy_elements(const Array& from, const Array& to) {
  const std::span<const std::byte> bytes = from.bytes();
  if (bytes.empty()) return;
  if (from.device == nullptr && to.device == nullptr) {
    std::ranges::copy(bytes, to.data());
  } else if (from.device == to.device) {
    to.device->copy({to.data(), bytes.data(), std::ssize(bytes)});
  } else if (to.device == nullptr) {
    from.device->download({to.data(), bytes.size()}, bytes.data());
  } else {
    to.device->upload(to.data(), from.on(nullptr).bytes());
  }
}

Array Array::on(Device* place) const {
  if (place == device) return *this;
  Array copy{dtype, sizes, allocate_on(place, std::ssize(bytes())), place};
  copy_elements(*this, copy);
  return copy;
}

}  // namespace plait
