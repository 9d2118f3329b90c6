#pragma once

#include <numeric>

#include "backends/backend.h"
#include "backends/gpu/cuda/device.h"
#include "backends/gpu/library_calls.h"
#include "plait/device.h"

namespace plait::gpu::cuda {

/// No library gains from an address that is better aligned.
constexpr int64_t widest_alignment = 256;

/// Says why a library does not run a call, which a generated kernel then can.
struct Declined : Error {
  using Error::Error;
};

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

/// A library, opened for one device. Its caller enters the device, and takes turns with other
/// threads.
class Library {
 public:
  virtual ~Library() = default;
  /// Throws Declined if it has no kernel for this that keeps Plait's promises about results.
  virtual std::unique_ptr<LibraryPlan> plan(const LibraryCall& call,
                                            const std::vector<Strided>& operands,
                                            bool allows_tf32) = 0;

  /// False where the generated kernel is the better choice, so that the library is not asked.
  virtual bool suits(const LibraryCall& /*call*/, const std::vector<Strided>& /*operands*/) const {
    return true;
  }

  std::mutex turn;
};

// Each throws Error if its library is not there.
std::unique_ptr<Library> open_cublas();
std::unique_ptr<Library> open_cudnn();

/// The kernel for a request with the Library schedule. Where the library declines a call, the
/// generated kernel runs in its place, or with `strict` the call fails.
std::unique_ptr<KernelSource> call_library(const kernel::Request& request, Library& library,
                                           CudaDevice& device, const DeviceOptions& options);

}  // namespace plait::gpu::cuda
