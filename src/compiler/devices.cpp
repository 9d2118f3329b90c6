#include "compiler/devices.h"

#include <charconv>
#include <map>

#include "backends/ascend/backend.h"
#include "backends/ascend/device.h"
#include "backends/cpu/backend.h"
#include "backends/gpu/cuda/device.h"
#include "backends/gpu/opencl/device.h"
#include "backends/reference/backend.h"
#include "base/text.h"
#include "compiler/pipeline.h"
#include "plait/jit.h"
#include "platform/cores.h"

// This file finds devices by name. A GPU is opened when it is first named, and stays open.

namespace plait {
namespace {

struct GpuKind {
  std::string_view name;
  std::vector<DeviceListing> (*list)();
  std::unique_ptr<Device> (*open)(int number);
  std::shared_ptr<const Backend> (*make_backend)(Device&, const DeviceOptions&);
  /// A remark that `plait devices` makes about every device of this kind.
  std::string_view caveat = {};
};

std::shared_ptr<const Backend> make_opencl_backend(Device& device,
                                                   const DeviceOptions& /*options*/) {
  auto& opened = static_cast<gpu::Gpu&>(device);
  return std::make_shared<gpu::GpuBackend>(opened, opened.target());
}

std::shared_ptr<const Backend> make_ascend_backend(Device& device, const DeviceOptions& options) {
  const auto compile = [options](std::shared_ptr<const Backend> backend, const Function& function) {
    return Pipeline(std::move(backend), 1, options.strict).compile(function, {});
  };
  return ascend::make_backend(device, options, compile);
}

constexpr std::array<GpuKind, 3> gpu_kinds{
    {{"cuda", gpu::cuda::list_devices, gpu::cuda::open_device, gpu::cuda::make_backend},
     {"opencl", gpu::opencl::list_devices, gpu::opencl::open_device, make_opencl_backend},
     {"ascend", ascend::list_devices, ascend::open_device, make_ascend_backend,
      " (this backend has not yet run on hardware)"}}};

/// The kind and the number in a name such as "cuda:1".
std::pair<const GpuKind*, int> parse_device(std::string_view name) {
  const size_t colon = std::min(name.find(':'), name.size());
  const auto* kind = std::ranges::find(gpu_kinds, name.substr(0, colon), &GpuKind::name);
  const std::string_view digits = colon < name.size() ? name.substr(colon + 1) : "0";
  int number = -1;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), number).ptr;
  if (kind == gpu_kinds.end() || number < 0 || end != digits.data() + digits.size()) {
    fail<ArgumentError>("there is no device {}: the devices are {}", quote(name),
                        R"("cpu", "reference", "cuda", "opencl" and "ascend")");
  }
  return {kind, number};
}

std::mutex gpus_mutex;
std::atomic<bool> has_open_gpu = false;
/// The table is never destroyed, since tensors with static lifetimes may return their memory last
/// of all.
auto& open_gpus() {
  static auto* const gpus = new std::map<std::string, std::unique_ptr<Device>>;
  return *gpus;
}

bool is_host(std::string_view name) { return name == "cpu" || name == "reference"; }

thread_local std::optional<DeviceChoice> device_in_scope;

}  // namespace

std::string DeviceChoice::key() const {
  std::string key = name;
  if (options.strict) key += " strict";
  if (options.allow_tf32) key += " tf32";
  if (options.allow_bfloat16) key += " bfloat16";
  if (!options.cuda_graphs) key += " unrecorded";
  if (options.native_random) key += " native";
  if (options.allow_tf32_in_convolutions.value_or(options.allow_tf32)) key += " tf32 convolutions";
  return key;
}

std::shared_ptr<const Backend> backend_for(const DeviceChoice& choice) {
  static const std::shared_ptr<const Backend> host = cpu::make_backend(cpu::host_target());
  if (choice.name == "cpu" && choice.options.allow_bfloat16) {
    static const auto rounding = cpu::make_backend(cpu::host_target(), /*allow_bfloat16=*/true);
    return rounding;
  }
  if (is_host(choice.name)) return choice.name == "cpu" ? host : reference::make_backend();
  return parse_device(choice.name).first->make_backend(*device_named(choice.name), choice.options);
}

Device* device_named(std::string_view name) {
  if (is_host(name)) return nullptr;
  const auto [kind, number] = parse_device(name);
  const std::scoped_lock lock(gpus_mutex);
  const std::string known_as = device_name(kind->name, number);
  if (open_gpus().contains(known_as)) return open_gpus().at(known_as).get();
  try {
    const int present = count(kind->list());
    if (number >= present)
      fail<Error>("the last of its kind is {}", quote(device_name(kind->name, present - 1)));
    Device* opened = open_gpus().emplace(known_as, kind->open(number)).first->second.get();
    has_open_gpu = true;
    return opened;
  } catch (const Error& error) {
    fail<ArgumentError>("there is no device {}: {}", quote(name), error.what());
  }
}

std::string name_of(const Device* device) { return device != nullptr ? device->name() : "cpu"; }

bool is_any_gpu_open() { return has_open_gpu; }

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all{
      {"cpu", text("{}, {} threads", cpu::host_target().name(), choose_thread_count(std::nullopt))},
      {"reference", "a slow interpreter to check results against"}};
  for (const GpuKind& kind : gpu_kinds) {
    try {
      int number = 0;
      for (const auto& [description, memory_bytes] : kind.list()) {
        all.push_back({device_name(kind.name, number++), text("{}{}", description, kind.caveat),
                       true, memory_bytes});
      }
    } catch (const Error& error) {
      all.push_back({std::string(kind.name), text("{}{}", error.what(), kind.caveat), false});
    }
  }
  return all;
}

void synchronize() {
  std::unique_lock lock(gpus_mutex);
  const auto all = map_each(open_gpus(), [](const auto& entry) { return entry.second.get(); });
  lock.unlock();
  for (Device* device : all) device->synchronize();
}

DeviceScope::DeviceScope(const std::string& device, const DeviceOptions& options) {
  device_named(device);
  if (device_in_scope) previous_ = {device_in_scope->name, device_in_scope->options};
  device_in_scope = {device, options};
}

DeviceScope::~DeviceScope() {
  device_in_scope.reset();
  if (previous_) device_in_scope = {std::move(previous_->first), previous_->second};
}

const std::optional<DeviceChoice>& scoped_device() { return device_in_scope; }

const std::string& current_device() {
  // There is one string for the thread, so that a reference to it outlives any scope.
  thread_local std::string name;
  return name = device_in_scope ? device_in_scope->name : "cpu";
}

}  // namespace plait
