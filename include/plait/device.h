#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/tensor.h"

// The devices are "cpu", "reference", which is a slow interpreter to check results against,
// "cuda", "opencl" and "ascend", whose NPU counts as a GPU here. A second of a kind is "cuda:1".
//
// Work runs on the device that it is told to, or else on the GPU that holds any of its operands. A
// GPU keeps its results, and may still be computing them when a call returns. Reading one waits.

namespace plait {

struct DeviceOptions {
  /// Whether work that a GPU cannot run is an error, rather than done on the CPU with a warning. So
  /// is a call that cuBLASLt or cuDNN declines, which a slower generated kernel would run.
  bool strict = false;
  /// Whether tensor cores may multiply float32 with 10 bits of each fraction.
  bool allow_tf32 = false;
  /// Whether repeated calls are recorded and replayed. While CUDA records, it fails any other
  /// thread that waits for the whole device.
  bool cuda_graphs = true;
  /// Whether an NPU draws with its own generator, whose numbers differ from other devices'.
  bool native_random = false;
  /// If set, it takes the place of `allow_tf32` for cuDNN's convolutions.
  std::optional<bool> allow_tf32_in_convolutions = std::nullopt;
  /// Whether a CPU may round the operands of float32 matrix products to bfloat16, which has 7 bits
  /// of each fraction. It does so only if it has faster instructions for those.
  bool allow_bfloat16 = false;
};

struct DeviceInfo {
  std::string name;
  /// What it is, or why there is no device of this kind.
  std::string description;
  bool is_available = true;
  /// The size of a GPU's memory.
  int64_t memory_bytes = 0;
};

/// Every device, and each kind of which there is none.
PLAIT_API std::vector<DeviceInfo> devices();

/// Whether NVIDIA's driver and NVRTC are installed. Unlike `devices`, this does not start the
/// driver, so a child that is forked afterwards can still use it.
PLAIT_API bool is_cuda_installed();

/// The GPU that holds the tensor or any that it is still to be computed from, or else "cpu".
PLAIT_API std::string device_of(const Tensor& tensor);

/// The same value in the memory of `device`. Strings stay on the CPU. In a traced function this
/// does nothing, since a program runs on one device.
PLAIT_API Tensor to_device(const Tensor& tensor, const std::string& device);

/// Waits until every GPU has done what it was given.
PLAIT_API void synchronize();

/// Reads memory of a CUDA device in place, as Tensor::borrow does that of the host. `strides` count
/// elements. Whatever writes the memory must come before this in the order of `cuda_stream`.
PLAIT_API Tensor borrow_cuda(const std::string& device, DType dtype,
                             const std::vector<int64_t>& shape, const std::vector<int64_t>& strides,
                             const void* address, const std::shared_ptr<const void>& owner);

/// The address of the row-major elements of a tensor on a CUDA device, for use on `stream`, which
/// is made to wait for them. They stay valid for work that is queued while the pointer lives.
PLAIT_API std::shared_ptr<const void> share_cuda(const Tensor& tensor, void* stream);

/// The one stream that Plait uses on a CUDA device.
PLAIT_API void* cuda_stream(const std::string& device);

/// A further place to look for NVIDIA's libraries, before a CUDA device is first used: a folder
/// that holds them, or the `nvidia` folder of their wheels.
PLAIT_API void add_library_folder(const std::filesystem::path& folder);

/// `handler` is called when a GPU is out of memory and Plait has freed all that it kept idle, so
/// that another library in the process can free its cache. The allocation is then tried once more.
PLAIT_API void set_out_of_memory_handler(std::function<void()> handler);

/// Warnings go to standard error, unless there is a handler. One that throws fails the call.
PLAIT_API void set_warning_handler(std::function<void(const std::string&)> handler);

}  // namespace plait
