#include "backends/gpu/opencl/device.h"

#include <atomic>
#include <utility>

#include "backends/gpu/opencl/api.h"
#include "backends/gpu/opencl/dialect.h"
#include "backends/gpu/source.h"
#include "base/containers.h"
#include "base/text.h"

namespace plait::gpu::opencl {
namespace {

bool is_exhaustion(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
         status == CL_OUT_OF_HOST_MEMORY;
}

/// Throws Error unless `status` is success.
void check(cl_int status, std::string_view action) {
  if (status == CL_SUCCESS) return;
  fail<Error>("OpenCL could not {}: {}error {}", action,
              is_exhaustion(status) ? "out of memory or resources, " : "", status);
}

template <class T>
T property(cl_device_id device, cl_device_info which) {
  T value{};
  check(Api::get().clGetDeviceInfo(device, which, sizeof(T), &value, nullptr), "describe a device");
  return value;
}

std::string text_property(cl_device_id device, cl_device_info which) {
  size_t size = 0;
  check(Api::get().clGetDeviceInfo(device, which, 0, nullptr, &size), "describe a device");
  std::string words(size, '\0');
  check(Api::get().clGetDeviceInfo(device, which, size, words.data(), nullptr),
        "describe a device");
  return words.substr(0, words.find('\0'));
}

/// The embedded profile may lack 64-bit integers, and may round floats towards zero.
bool is_usable(cl_device_id device) {
  const std::string version = text_property(device, CL_DEVICE_VERSION);
  return !version.starts_with("OpenCL 1.0") && !version.starts_with("OpenCL 1.1") &&
         text_property(device, CL_DEVICE_PROFILE) == "FULL_PROFILE" &&
         property<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) == CL_TRUE &&
         property<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE) >= block_threads;
}

bool is_gpu(cl_device_id device) {
  return (property<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
}

/// What one of OpenCL's functions lists. A failure is how they say that there are none.
template <class Handle>
std::vector<Handle> listed(const std::function<cl_int(cl_uint, Handle*, cl_uint*)>& list) {
  cl_uint size = 0;
  if (list(0, nullptr, &size) != CL_SUCCESS || size == 0) return {};
  std::vector<Handle> handles(size);
  check(list(size, handles.data(), nullptr), "list the devices");
  return handles;
}

std::vector<cl_device_id> find_devices() {
  // Some drivers cannot be started from two threads at once.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const Api& api = Api::get();
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : listed<cl_platform_id>(api.clGetPlatformIDs)) {
    devices = joined(devices, listed<cl_device_id>(std::bind_front(api.clGetDeviceIDs, platform,
                                                                   CL_DEVICE_TYPE_ALL)));
  }
  if (devices.empty()) throw Error("no OpenCL driver with a device is installed");
  std::erase_if(devices, std::not_fn(is_usable));
  if (devices.empty())
    fail<Error>("no device has OpenCL 1.2's full profile, a compiler and groups of {} threads",
                block_threads);
  std::ranges::stable_partition(devices, is_gpu);
  return devices;
}

int64_t memory_of(cl_device_id device) {
  return static_cast<int64_t>(property<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE));
}

/// OpenCL 1.2 has handles where the runtime wants addresses. So each buffer gets a range of numbers
/// that the host cannot follow, and which never come round again.
class AddressSpace {
 public:
  struct Place {
    cl_mem buffer;
    size_t offset;
  };

  std::byte* add(cl_mem buffer, int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    const int64_t start = std::exchange(end_, end_ + bytes + gap);
    blocks_.emplace(start, Block{buffer, bytes});
    bytes_ += bytes;
    return reinterpret_cast<std::byte*>(start);  // NOLINT(performance-no-int-to-ptr)
  }

  cl_mem remove(std::byte* start) {
    const std::scoped_lock lock(mutex_);
    const Block block = blocks_.extract(reinterpret_cast<intptr_t>(start)).mapped();
    bytes_ -= block.bytes;
    return block.buffer;
  }

  Place find(int64_t address) {
    const std::scoped_lock lock(mutex_);
    const auto after = blocks_.upper_bound(address);
    const auto block = after == blocks_.begin() ? blocks_.end() : std::prev(after);
    if (block == blocks_.end() || address > block->first + block->second.bytes) {
      throw ArgumentError("an address is not in the memory of this OpenCL device");
    }
    return {block->second.buffer, static_cast<size_t>(address - block->first)};
  }
  Place find(const std::byte* address) { return find(reinterpret_cast<intptr_t>(address)); }

  int64_t bytes() const { return bytes_; }

 private:
  struct Block {
    cl_mem buffer;
    int64_t bytes;
  };

  static constexpr int64_t gap = 512;

  std::mutex mutex_;
  std::map<int64_t, Block> blocks_;
  /// Processors that ignore the top byte of an address still see the bit below it.
  int64_t end_ = int64_t{1} << 54;
  std::atomic<int64_t> bytes_ = 0;
};

class OpenClModule : public Module {
 public:
  OpenClModule(cl_program program, cl_device_id device, int stages, cl_command_queue queue,
               AddressSpace& addresses)
      : queue_(queue), addresses_(addresses) {
    for (int stage = 0; stage < stages; ++stage) {
      cl_int status = CL_SUCCESS;
      cl_kernel kernel = api_.clCreateKernel(program, stage_name(stage).c_str(), &status);
      check(status, "load a kernel");
      kernels_.emplace_back(kernel, api_.clReleaseKernel);
      // A kernel that needs many registers allows fewer threads than its device does.
      size_t threads = 0;
      check(api_.clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE, sizeof threads,
                                          &threads, nullptr),
            "load a kernel");
      if (threads < block_threads)
        fail<UnsupportedError>("the device cannot run it in groups of {} threads", block_threads);
    }
  }

  void launch(int stage, int64_t blocks, std::span<const Argument> arguments) const override {
    // A kernel object holds its arguments.
    const std::scoped_lock lock(mutex_);
    cl_kernel kernel = kernels_[stage].get();
    cl_uint position = 0;
    const auto pass = [&]<class T>(T value) {
      // NOLINTNEXTLINE(bugprone-sizeof-expression,bugprone-multi-level-implicit-pointer-conversion)
      check(api_.clSetKernelArg(kernel, position++, sizeof(T), &value), "pass an argument");
    };
    for (const Argument& argument : arguments) {
      if (argument.is_address) {
        const auto [buffer, offset] = addresses_.find(argument.value);
        pass(buffer);
        pass(static_cast<cl_long>(offset));
      } else {
        pass(cl_long{argument.value});
      }
    }
    const size_t group = block_threads;
    const size_t all = group * blocks;
    check(
        api_.clEnqueueNDRangeKernel(queue_, kernel, 1, nullptr, &all, &group, 0, nullptr, nullptr),
        "launch a kernel");
  }

 private:
  const Api& api_ = Api::get();
  cl_command_queue queue_;
  AddressSpace& addresses_;
  std::vector<std::shared_ptr<_cl_kernel>> kernels_;
  mutable std::mutex mutex_;
};

class OpenClDevice : public Gpu {
 public:
  OpenClDevice(int number, cl_device_id device)
      : Gpu(device_name("opencl", number), memory_of(device)), device_(device) {
    cl_int status = CL_SUCCESS;
    context_ = api_.clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    check(status, "open the device");
    queue_ = api_.clCreateCommandQueue(context_, device, 0, &status);
    check(status, "open the device");
  }

  void upload(std::byte* to, std::span<const std::byte> from) override {
    const auto [buffer, offset] = addresses_.find(to);
    check(api_.clEnqueueWriteBuffer(queue_, buffer, CL_TRUE, offset, from.size(), from.data(), 0,
                                    nullptr, nullptr),
          "copy to the device");
  }

  void download(std::span<std::byte> to, const std::byte* from) override {
    const auto [buffer, offset] = addresses_.find(from);
    check(api_.clEnqueueReadBuffer(queue_, buffer, CL_TRUE, offset, to.size(), to.data(), 0,
                                   nullptr, nullptr),
          "copy from the device");
  }

  void copy(const Lines& lines) override {
    const AddressSpace::Place to = addresses_.find(lines.to);
    const AddressSpace::Place from = addresses_.find(lines.from);
    using Triple = std::array<size_t, 3>;
    const Triple region{static_cast<size_t>(lines.bytes), static_cast<size_t>(lines.count), 1};
    check(lines.count == 1 ? api_.clEnqueueCopyBuffer(queue_, from.buffer, to.buffer, from.offset,
                                                      to.offset, lines.bytes, 0, nullptr, nullptr)
                           : api_.clEnqueueCopyBufferRect(
                                 queue_, from.buffer, to.buffer, Triple{from.offset}.data(),
                                 Triple{to.offset}.data(), region.data(), lines.from_pitch, 0,
                                 lines.to_pitch, 0, 0, nullptr, nullptr),
          "copy on the device");
  }

  void clear(std::span<std::byte> bytes) override {
    const auto [buffer, offset] = addresses_.find(bytes.data());
    const std::byte zero{};
    check(api_.clEnqueueFillBuffer(queue_, buffer, &zero, 1, offset, bytes.size(), 0, nullptr,
                                   nullptr),
          "clear memory");
  }

  void flush() override { check(api_.clFlush(queue_), "start its work"); }
  void synchronize() override { check(api_.clFinish(queue_), "finish its work"); }

  Target target() const override {
    constexpr size_t argument_bytes = sizeof(cl_mem) + sizeof(cl_long);
    return {
        .has_float64 = property<cl_device_fp_config>(device_, CL_DEVICE_DOUBLE_FP_CONFIG) != 0,
        .shared_bytes = static_cast<int64_t>(property<cl_ulong>(device_, CL_DEVICE_LOCAL_MEM_SIZE)),
        .argument_limit = static_cast<int>(property<size_t>(device_, CL_DEVICE_MAX_PARAMETER_SIZE) /
                                           argument_bytes)};
  }

  const Dialect& dialect() const override { return opencl::dialect; }

  // Drivers keep caches of their own, by source.
  std::string compiler_identity() const override { return "OpenCL"; }
  std::string compile(const std::string& source) const override { return source; }

  std::unique_ptr<Module> load(const std::string& source, int stages) override {
    cl_int status = CL_SUCCESS;
    const char* words = source.c_str();
    const std::unique_ptr<_cl_program, decltype(api_.clReleaseProgram)> program(
        api_.clCreateProgramWithSource(context_, 1, &words, nullptr, &status),
        api_.clReleaseProgram);
    check(status, "take a kernel's source");
    const bool rounds_well = (property<cl_device_fp_config>(device_, CL_DEVICE_SINGLE_FP_CONFIG) &
                              CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    const char* options = rounds_well ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    status = api_.clBuildProgram(program.get(), 1, &device_, options, nullptr, nullptr);
    if (status == CL_BUILD_PROGRAM_FAILURE)
      fail<Error>("OpenCL could not compile a kernel:\n{}", log_of(program.get()));
    check(status, "compile a kernel");
    return std::make_unique<OpenClModule>(program.get(), device_, stages, queue_, addresses_);
  }

 private:
  /// Drivers allocate on first use, too late to say which size was too much. So this counts.
  std::byte* obtain(int64_t bytes) override {
    if (addresses_.bytes() + bytes > memory_of(device_)) return nullptr;
    cl_int status = CL_SUCCESS;
    cl_mem buffer = api_.clCreateBuffer(context_, CL_MEM_READ_WRITE, bytes, nullptr, &status);
    if (status == CL_INVALID_BUFFER_SIZE) {
      fail<Error>(
          "out of memory on the device {}: it allocates at most {} at once, not {}", quote(name()),
          describe_bytes(
              static_cast<double>(property<cl_ulong>(device_, CL_DEVICE_MAX_MEM_ALLOC_SIZE))),
          describe_bytes(static_cast<double>(bytes)));
    }
    if (is_exhaustion(status)) return nullptr;
    check(status, "allocate memory");
    return addresses_.add(buffer, bytes);
  }

  void release(std::byte* block) override { api_.clReleaseMemObject(addresses_.remove(block)); }

  std::string log_of(cl_program program) const {
    size_t size = 0;
    api_.clGetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
    std::string log(size, '\0');
    api_.clGetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
    return log;
  }

  const Api& api_ = Api::get();
  cl_device_id device_;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  AddressSpace addresses_;
};

}  // namespace

std::vector<DeviceListing> list_devices() {
  return map_each(find_devices(), [](cl_device_id device) {
    return DeviceListing{text("{}, {}", text_property(device, CL_DEVICE_NAME),
                              text_property(device, CL_DEVICE_VERSION)),
                         memory_of(device)};
  });
}

std::unique_ptr<Device> open_device(int number) {
  return std::make_unique<OpenClDevice>(number, find_devices().at(number));
}

}  // namespace plait::gpu::opencl
