#include "backends/ascend/device.h"

#include <utility>

#include "base/containers.h"

namespace plait::ascend {
namespace {

/// Null if the thread has none.
opaque::Context* current_context(const Api& api) {
  opaque::Context* context = nullptr;
  const Status status = api.get_context.call(&context);
  if (status == no_current_context) return nullptr;
  api.check(api.get_context.name, status);
  return context;
}

/// Does `work` on a device that is not open yet. The thread then gets its own context back, and
/// unless `stays_open`, or if it fails, the device is let go of again.
template <class Work>
auto visit_device(int number, bool stays_open, const Work& work) {
  const Api& api = Api::get();
  opaque::Context* previous = current_context(api);
  api.checked(api.set_device, number);
  const auto leave = [&](bool resets) {
    if (resets) api.checked(api.reset_device, number);
    if (previous != nullptr) api.checked(api.set_context, previous);
  };
  std::optional<decltype(work(api))> result;
  try {
    result = work(api);
  } catch (...) {
    leave(true);
    throw;
  }
  leave(!stays_open);
  return *std::move(result);
}

int64_t total_memory(const Api& api) {
  constexpr int32_t high_bandwidth = 1;
  size_t free = 0;
  size_t total = 0;
  api.checked(api.memory_info, high_bandwidth, &free, &total);
  return static_cast<int64_t>(total);
}

}  // namespace

std::vector<DeviceListing> list_devices() {
  uint32_t present = 0;
  Api::get().checked(Api::get().count_devices, &present);
  if (present == 0) throw Error("CANN finds no NPU");
  return map_each(sequence(0, static_cast<int>(present)), [](int number) {
    return visit_device(number, /*stays_open=*/false, [](const Api& api) {
      const char* chip = api.chip_name.call();
      return DeviceListing{chip != nullptr ? chip : "an NPU", total_memory(api)};
    });
  });
}

std::unique_ptr<Device> open_device(int number) {
  return visit_device(number, /*stays_open=*/true, [&](const Api& api) {
    const int64_t memory_bytes = total_memory(api);
    opaque::Context* context = current_context(api);
    opaque::Stream* stream = nullptr;
    api.checked(api.create_stream, &stream);
    return std::make_unique<Npu>(number, memory_bytes, context, stream);
  });
}

Npu::Entered::Entered(Npu& device) : device_(device), previous_(current_context(device.api)) {
  if (previous_ != device.context_) device.api.checked(device.api.set_context, device.context_);
}

Npu::Entered::~Entered() {
  if (previous_ == nullptr || previous_ == device_.context_) return;
  device_.check_later(device_.api.set_context.name, device_.api.set_context.call(previous_));
}

// CANN's plain copies and its free do not wait for the stream, so these do.

void Npu::upload(std::byte* to, std::span<const std::byte> from) {
  const Entered entered(*this);
  synchronize();
  api.checked(api.copy, to, from.size(), from.data(), from.size(), Direction::ToDevice);
}

void Npu::download(std::span<std::byte> to, const std::byte* from) {
  const Entered entered(*this);
  synchronize();
  api.checked(api.copy, to.data(), to.size(), from, to.size(), Direction::ToHost);
}

void Npu::release(std::byte* block) {
  try {
    const Entered entered(*this);
    api.checked(api.synchronize, stream_);
    api.checked(api.free, block);
  } catch (const Error& error) {
    defer(error.what());
  }
}

std::byte* Npu::obtain(int64_t bytes) {
  constexpr int32_t huge_pages_first = 0;
  const Entered entered(*this);
  void* block = nullptr;
  const Status status = api.allocate.call(&block, bytes, huge_pages_first);
  if (status == out_of_memory) return nullptr;
  api.check(api.allocate.name, status);
  return static_cast<std::byte*>(block);
}

void Npu::copy(const Lines& lines) {
  const Entered entered(*this);
  for (int64_t line = 0; line < lines.count && lines.bytes > 0; ++line) {
    api.checked(api.queue_copy, lines.to + line * lines.to_pitch, lines.bytes,
                lines.from + line * lines.from_pitch, lines.bytes, Direction::WithinDevice,
                stream_);
  }
}

void Npu::clear(std::span<std::byte> bytes) {
  const Entered entered(*this);
  api.checked(api.queue_fill, bytes.data(), bytes.size(), 0, bytes.size(), stream_);
}

void Npu::synchronize() {
  const Entered entered(*this);
  api.checked(api.synchronize, stream_);
  const std::scoped_lock lock(failure_mutex_);
  if (!deferred_failure_.empty()) throw Error(std::exchange(deferred_failure_, {}));
}

void Npu::check_later(std::string_view function, Status status) noexcept {
  if (status != 0) defer("CANN's " + api.describe(function, status));
}

void Npu::defer(std::string failure) {
  const std::scoped_lock lock(failure_mutex_);
  if (deferred_failure_.empty()) deferred_failure_ = std::move(failure);
}

}  // namespace plait::ascend
