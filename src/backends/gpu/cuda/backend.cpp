#include "backends/gpu/cuda/libraries.h"

// CUDA runs generated kernels, except for the large products, convolutions and attention that
// cuBLASLt and cuDNN take. Each library is opened when a graph first has work for it.

namespace plait::gpu::cuda {
namespace {

bool libraries_take(LibraryCall::Kind kind, DType dtype, const CudaDevice& device) {
  const bool is_recent = device.capability() >= 80;
  if (kind == LibraryCall::Kind::Attention) return is_half(dtype) && is_recent;
  if (dtype == DType::BFloat16) return is_recent;
  if (dtype == DType::Float64) return kind == LibraryCall::Kind::Product;
  return is_float(dtype);
}

/// Gives null if the library is not installed.
Library* library_for(LibraryCall::Kind kind, const CudaDevice& device) {
  using Key = std::pair<const CudaDevice*, bool>;
  static std::mutex mutex;
  static auto& libraries = *new std::map<Key, Library>;
  const bool is_product = kind == LibraryCall::Kind::Product;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = libraries.try_emplace({&device, is_product});
  try {
    const CudaDevice::Entered entered(device);
    if (is_new) entry->second.plan = is_product ? open_cublas() : open_cudnn();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // Generated kernels do the work of a library that is missing.
  }
  return entry->second.plan ? &entry->second : nullptr;
}

class CudaBackend : public GpuBackend {
 public:
  CudaBackend(CudaDevice& device, const DeviceOptions& options)
      : GpuBackend(device, device.target()), device_(device), options_(options) {}

  bool records_launches() const override { return options_.cuda_graphs; }

  std::optional<Schedule> claims(const Composite& composite) const override {
    return composite.name == library_name ? Schedule::Library : GpuBackend::claims(composite);
  }

  BackendPasses passes() const override {
    const LibraryOffer offer = [this](LibraryCall::Kind kind, DType dtype) {
      return libraries_take(kind, dtype, device_) && library_for(kind, device_) != nullptr;
    };
    BackendPasses own = GpuBackend::passes();
    own.convolutions = {{"claim_convolutions", claim_convolutions, offer}};
    own.before_fusion = {{"claim_attention", claim_attention, offer},
                         {"claim_products", claim_products, offer},
                         {"simplify", simplify},
                         {"absorb_reshapes", absorb_reshapes}};
    return own;
  }

  std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const override {
    if (request.group.schedule != Schedule::Library) return GpuBackend::schedule(request);
    Library& library = *library_for(LibraryCall::of(request).kind, device_);
    return call_library(request, library, device_, options_);
  }

 private:
  CudaDevice& device_;
  const DeviceOptions options_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(Device& device, const DeviceOptions& options) {
  return std::make_shared<CudaBackend>(static_cast<CudaDevice&>(device), options);
}

}  // namespace plait::gpu::cuda
