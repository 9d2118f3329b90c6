#pragma once

#include <numeric>

#include "backends/gpu/cuda/device.h"
#include "backends/gpu/library_calls.h"

namespace plait::gpu::cuda {

/// Owns one of the objects that a library makes.
using Handle = std::unique_ptr<void, int (*)(void*)>;

/// No library gains from an address that is better aligned.
constexpr int64_t widest_alignment = 256;

/// A LibraryOperand for the sizes of one call.
struct Strided {
  int64_t alignment() const {
    return std::gcd<int64_t>(reinterpret_cast<intptr_t>(address), widest_alignment);
  }

  DType dtype;
  Sizes sizes;
  Sizes strides;
  std::byte* address;
};

/// A library's choice of kernel, which serves operands that are alike and as well aligned.
class LibraryPlan {
 public:
  virtual ~LibraryPlan() = default;
  virtual int64_t workspace_bytes() const = 0;
  /// May still throw Declined, since a library checks some things only as it launches.
  virtual void enqueue(const std::vector<Strided>& operands, std::byte* workspace,
                       void* stream) = 0;
};

/// Throws Declined if the library has no kernel for the call that keeps Plait's promises about
/// results.
using Planner = std::function<std::unique_ptr<LibraryPlan>(
    const LibraryCall& call, const std::vector<Strided>& operands, bool allows_tf32)>;

// Each throws Error if its library is not there.
Planner open_cublas();
Planner open_cudnn();

/// A library, opened for one device. Its caller enters the device, and takes turns with other
/// threads.
struct Library {
  Planner plan;
  std::mutex turn;
};

/// The kernel for a request with the Library schedule. Where the library declines a call, the
/// generated kernel runs in its place, or with `strict` the call fails.
std::unique_ptr<KernelSource> call_library(const kernel::Request& request, Library& library,
                                           CudaDevice& device, const DeviceOptions& options);

}  // namespace plait::gpu::cuda
