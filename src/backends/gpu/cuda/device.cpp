#include "backends/gpu/cuda/device.h"

#include "backends/gpu/cuda/api.h"
#include "backends/gpu/cuda/dialect.h"
#include "backends/gpu/source.h"
#include "base/containers.h"
#include "base/text.h"

namespace plait::gpu::cuda {
namespace {

constexpr size_t staging_bytes = size_t{8} << 20;

int64_t memory_of(int number) {
  size_t bytes = 0;
  check(driver().cuDeviceTotalMem_v2(&bytes, handle_of(number)), "describe a device");
  return static_cast<int64_t>(bytes);
}

class CudaModule : public Module {
 public:
  CudaModule(const CudaDevice& device, const std::string& compiled, int stages) : device_(device) {
    const CudaDevice::Entered entered(device);
    void* module = nullptr;
    check(driver().cuModuleLoadData(&module, compiled.c_str()), "load a kernel");
    module_ = {module, [&device](void* loaded) {
                 device.drain();
                 const CudaDevice::Entered again(device);
                 driver().cuModuleUnload(loaded);
               }};
    for (int stage = 0; stage < stages; ++stage) {
      check(driver().cuModuleGetFunction(&functions_.emplace_back(), module,
                                         stage_name(stage).c_str()),
            "load a kernel");
    }
  }

  void launch(int stage, int64_t blocks, std::span<const Argument> arguments) const override {
    if (blocks > std::numeric_limits<int32_t>::max()) {
      fail<UnsupportedError>("a kernel needs {} blocks, which is more than CUDA can launch",
                             blocks);
    }
    std::vector<void*> values = map_each(arguments, [](const Argument& argument) -> void* {
      return const_cast<int64_t*>(&argument.value);
    });
    const CudaDevice::Entered entered(device_);
    check(driver().cuLaunchKernel(functions_[stage], blocks, 1, 1, block_threads, 1, 1, 0,
                                  device_.launch_stream(), values.data(), nullptr),
          "launch a kernel");
  }

 private:
  const CudaDevice& device_;
  std::shared_ptr<void> module_;
  std::vector<void*> functions_;
};

}  // namespace

std::vector<DeviceListing> list_devices() {
  const int present = device_count();
  if (present == 0) throw Error("NVIDIA's driver finds no GPU");
  nvrtc();
  return map_each(sequence(0, present), [](int number) {
    std::array<char, 256> name{};
    check(driver().cuDeviceGetName(name.data(), count(name) - 1, handle_of(number)),
          "describe a device");
    return DeviceListing{text("{}, sm_{}", name.data(), capability_of(number)), memory_of(number)};
  });
}

std::unique_ptr<Device> open_device(int number) { return std::make_unique<CudaDevice>(number); }

/// If this fails, so does the call that follows, which then says why.
CudaDevice::Entered::Entered(const CudaDevice& device) noexcept
    : has_entered_(driver().cuCtxPushCurrent_v2(device.context_) == 0) {}

CudaDevice::Entered::~Entered() {
  void* context = nullptr;
  if (has_entered_) driver().cuCtxPopCurrent_v2(&context);
}

CudaDevice::CudaDevice(int number)
    : Gpu(device_name("cuda", number), memory_of(number)), capability_(capability_of(number)) {
  choose_architecture();
  check(driver().cuDevicePrimaryCtxRetain(&context_, handle_of(number)), "open the device");
  const Entered entered(*this);
  for (void** stream : {&stream_, &recording_stream_}) {
    check(driver().cuStreamCreate(stream, CU_STREAM_NON_BLOCKING), "open the device");
  }
  check(driver().cuMemAllocHost_v2(&staging_, staging_bytes), "open the device");
}

/// An asynchronous copy may read its source at any time until the stream has done it. So a small
/// one is made from the staging buffer, and a large one is waited for.
void CudaDevice::upload(std::byte* to, std::span<const std::byte> from) {
  const Entered entered(*this);
  const auto copy_from = [&](const std::byte* source) {
    check(driver().cuMemcpyHtoDAsync_v2(to, source, from.size(), stream_), "copy to the device");
  };
  if (from.size() > staging_bytes / 4) {
    copy_from(from.data());
    return synchronize();
  }
  const std::scoped_lock lock(staging_mutex_);
  if (staged_bytes_ + from.size() > staging_bytes) {
    synchronize();
    staged_bytes_ = 0;
  }
  std::byte* place = staging_ + staged_bytes_;
  staged_bytes_ += align_up(std::ssize(from));
  std::ranges::copy(from, place);
  copy_from(place);
}

void CudaDevice::download(std::span<std::byte> to, const std::byte* from) {
  const Entered entered(*this);
  check(driver().cuMemcpyDtoHAsync_v2(to.data(), from, to.size(), stream_), "copy from the device");
  synchronize();
}

void CudaDevice::copy(const Lines& lines) {
  const Entered entered(*this);
  if (lines.count > 1 &&
      std::max(lines.to_pitch, lines.from_pitch) <= std::numeric_limits<int32_t>::max()) {
    const auto side = [](const std::byte* address, size_t pitch) {
      return PitchedCopy::Side{
          .memory_type = CU_MEMORYTYPE_DEVICE, .device = address, .pitch = pitch};
    };
    const PitchedCopy whole{side(lines.from, lines.from_pitch), side(lines.to, lines.to_pitch),
                            static_cast<size_t>(lines.bytes), static_cast<size_t>(lines.count)};
    // The driver may refuse a pitch that its own allocator would not have chosen.
    if (driver().cuMemcpy2DAsync_v2(&whole, stream_) == 0) return;
  }
  for (int64_t line = 0; line < lines.count; ++line) {
    check(driver().cuMemcpyDtoDAsync_v2(lines.to + line * lines.to_pitch,
                                        lines.from + line * lines.from_pitch, lines.bytes, stream_),
          "copy on the device");
  }
}

void CudaDevice::clear(std::span<std::byte> bytes) {
  const Entered entered(*this);
  check(driver().cuMemsetD8Async(bytes.data(), 0, bytes.size(), stream_), "clear memory");
}

void CudaDevice::synchronize() {
  const Entered entered(*this);
  check(driver().cuStreamSynchronize(stream_), "finish its work");
}

void CudaDevice::drain() const noexcept {
  const Entered entered(*this);
  driver().cuStreamSynchronize(stream_);
}

void* CudaDevice::launch_stream() const {
  return Recording::current != nullptr ? recording_stream_ : stream_;
}

/// Whatever spoils a recording is met again when the work is queued plainly, and reported then.
std::function<void()> CudaDevice::record(const std::function<void()>& work) {
  const std::scoped_lock lock(recording_mutex_);
  const Entered entered(*this);
  if (driver().cuStreamBeginCapture_v2(recording_stream_, CU_STREAM_CAPTURE_MODE_RELAXED) != 0)
    return nullptr;
  Recording recording;
  bool is_whole = true;
  Recording::current = &recording;
  try {
    work();
  } catch (const std::exception&) {
    is_whole = false;
  }
  Recording::current = nullptr;
  void* graph = nullptr;
  void* runnable = nullptr;
  is_whole &= driver().cuStreamEndCapture(recording_stream_, &graph) == 0;
  is_whole = is_whole && driver().cuGraphInstantiateWithFlags(&runnable, graph, 0) == 0;
  if (graph != nullptr) driver().cuGraphDestroy(graph);
  if (!is_whole) return nullptr;
  const std::shared_ptr<void> owner(runnable, [this, resources = recording.resources](void* spent) {
    const Entered again(*this);
    driver().cuGraphExecDestroy(spent);
  });
  return [this, owner, counters = recording.counters] {
    for (const auto& counter : counters) ++*counter;
    const Entered again(*this);
    check(driver().cuGraphLaunch(owner.get(), stream_), "launch a graph");
  };
}

void CudaDevice::order_streams(void* earlier, void* later) {
  if (earlier == later) return;
  const Entered entered(*this);
  // Plait's stream and its pool would be drawn into a graph that outlives what they hold now.
  int is_capturing = 0;
  check(driver().cuStreamIsCapturing(earlier == stream_ ? later : earlier, &is_capturing),
        "order two streams");
  if (is_capturing != 0)
    throw UnsupportedError("Plait cannot take part in the capture of a CUDA stream");
  void* event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "order two streams");
  const std::unique_ptr<void, int (*)(void*)> owner(event, driver().cuEventDestroy_v2);
  check(driver().cuEventRecord(event, earlier), "order two streams");
  check(driver().cuStreamWaitEvent(later, event, 0), "order two streams");
}

/// Only the default stream, which is 0 or 1, and its own are sure to be there still.
void CudaDevice::outwait(void* stream) noexcept {
  try {
    if (reinterpret_cast<uintptr_t>(stream) <= 1 || stream == stream_)
      return order_streams(stream, stream_);
    const std::scoped_lock lock(recording_mutex_);
    const Entered entered(*this);
    driver().cuCtxSynchronize();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // A device that has failed runs nothing more.
  }
}

Target CudaDevice::target() const {
  // A kernel's parameters have 4 KiB.
  return {.has_exchange = true, .shared_bytes = 48 << 10, .argument_limit = 512};
}

const Dialect& CudaDevice::dialect() const { return cuda::dialect; }

std::unique_ptr<Module> CudaDevice::load(const std::string& compiled, int stages) {
  return std::make_unique<CudaModule>(*this, compiled, stages);
}

std::byte* CudaDevice::obtain(int64_t bytes) {
  const Entered entered(*this);
  std::byte* block = nullptr;
  const int status = driver().cuMemAlloc_v2(&block, bytes);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(status, "allocate memory");
  return block;
}

void CudaDevice::release(std::byte* block) {
  drain();
  const Entered entered(*this);
  driver().cuMemFree_v2(block);
}

}  // namespace plait::gpu::cuda
