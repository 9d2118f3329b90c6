#include "backends/gpu/cuda/backend.h"

#include "backends/gpu/cuda/libraries.h"
#include "backends/gpu/generated_kernel.h"
#include "base/text.h"

// Generated kernels, but for the large products, convolutions and attention that cuBLASLt and cuDNN
// take. Each library is opened when a graph first has work for it.

namespace plait::gpu::cuda {
namespace {

bool libraries_take(LibraryCall::Kind kind, DType dtype, const CudaDevice& device) {
  const bool is_recent = device.capability() >= 80;
  if (kind == LibraryCall::Kind::Attention) return is_half(dtype) && is_recent;
  if (dtype == DType::BFloat16) return is_recent;
  if (dtype == DType::Float64) return kind == LibraryCall::Kind::Product;
  return is_float(dtype);
}

/// Null if it is not there.
Library* library_for(LibraryCall::Kind kind, const CudaDevice& device) {
  using Key = std::pair<const CudaDevice*, bool>;
  static std::mutex mutex;
  static auto& libraries = *new std::map<Key, std::unique_ptr<Library>>;
  const bool is_product = kind == LibraryCall::Kind::Product;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = libraries.try_emplace({&device, is_product});
  try {
    const CudaDevice::Entered entered(device);
    if (is_new) entry->second = is_product ? open_cublas() : open_cudnn();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // Generated kernels serve.
  }
  return entry->second.get();
}

/// Asks the library for a plan for each form of operands that it meets. Where the library has
/// none, it compiles the generated kernel after all.
class LibraryKernel : public DeviceKernel {
 public:
  LibraryKernel(LibraryCall call, std::shared_ptr<const KernelSource> generated, CudaDevice& device,
                bool allows_tf32)
      : call_(std::move(call)),
        generated_(std::move(generated)),
        device_(device),
        library_(*library_for(call_.kind, device)),
        allows_tf32_(allows_tf32) {}

  void enqueue(const DeviceCall& call) const override {
    const std::vector<Strided> operands =
        map_each(call_.operands, [&](const LibraryOperand& operand) {
          return Strided{operand.dtype, evaluate(operand.sizes, call.symbols),
                         evaluate(operand.strides, call.symbols),
                         call.buffers[operand.buffer] +
                             evaluate(operand.offset, call.symbols) * byte_width(operand.dtype)};
        });
    const CudaDevice::Entered entered(device_);
    const std::scoped_lock lock(library_.turn);
    if (const std::shared_ptr<LibraryPlan> plan = plan_for(operands)) {
      CudaDevice::retain(plan);
      const int64_t address = reinterpret_cast<intptr_t>(call.scratch);
      return plan->enqueue(operands, call.scratch + (align_up(address, widest_alignment) - address),
                           device_.launch_stream());
    }
    if (!substitute_) substitute_ = generated_->load(generated_->compile(nullptr)).on_device;
    substitute_->enqueue(call);
  }

 private:
  std::shared_ptr<LibraryPlan> plan_for(const std::vector<Strided>& operands) const {
    constexpr size_t capacity = 256;
    Sizes key;
    for (const Strided& operand : operands) {
      if (contains(operand.sizes, 0)) return nullptr;
      key = joined(joined(std::move(key), operand.sizes),
                   joined(operand.strides, {operand.alignment()}));
    }
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() == capacity) plans_.clear();
    std::shared_ptr<LibraryPlan>& plan = plans_[key];
    if (std::unique_ptr<LibraryPlan> made = library_.plan(call_, operands, allows_tf32_)) {
      plan = {made.release(), [&device = device_](LibraryPlan* spent) {
                device.drain();
                const CudaDevice::Entered entered(device);
                delete spent;
              }};
    }
    return plan;
  }

  const LibraryCall call_;
  const std::shared_ptr<const KernelSource> generated_;
  CudaDevice& device_;
  Library& library_;
  const bool allows_tf32_;
  // Under the library's lock.
  mutable std::map<Sizes, std::shared_ptr<LibraryPlan>> plans_;
  mutable std::shared_ptr<const DeviceKernel> substitute_;
};

class LibrarySource : public KernelSource {
 public:
  LibrarySource(const kernel::Request& request, CudaDevice& device, bool allows_tf32)
      : call_(LibraryCall::of(request)),
        generated_(generate_kernel(generated_form_of(request), device, device.target())),
        device_(device),
        allows_tf32_(allows_tf32) {}

  Launch launch() const override {
    Launch launch = generated_->launch();
    launch.kernel = text("{}_{}", call_.kind == LibraryCall::Kind::Product ? "cublas" : "cudnn",
                         digest(generated_->identity()).substr(0, 6));
    launch.scratch_bytes = maximum(launch.scratch_bytes, workspace_bytes + widest_alignment);
    return launch;
  }

  LoadedKernel load(const std::string& /*compiled*/) const override {
    return {nullptr, nullptr,
            std::make_shared<LibraryKernel>(call_, generated_, device_, allows_tf32_)};
  }

 private:
  LibraryCall call_;
  std::shared_ptr<const KernelSource> generated_;
  CudaDevice& device_;
  bool allows_tf32_;
};

class CudaBackend : public GpuBackend {
 public:
  CudaBackend(CudaDevice& device, const DeviceOptions& options)
      : GpuBackend(device, device.target()), device_(device), options_(options) {}

  bool records_launches() const override { return options_.cuda_graphs; }

  bool claims(const Composite& composite) const override {
    return composite.name == library_name || GpuBackend::claims(composite);
  }

  Function arrange(const Function& function) const override {
    return GpuBackend::arrange(claim_convolutions(function, offer()));
  }

  Function use_libraries(const Function& function) const override {
    return absorb_reshapes(simplify(claim_products(claim_attention(function, offer()), offer())));
  }

  std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const override {
    if (request.group.schedule != Schedule::Library) return GpuBackend::schedule(request);
    return std::make_unique<LibrarySource>(request, device_, options_.allow_tf32);
  }

 private:
  LibraryOffer offer() const {
    return [this](LibraryCall::Kind kind, DType dtype) {
      return libraries_take(kind, dtype, device_) && library_for(kind, device_) != nullptr;
    };
  }

  CudaDevice& device_;
  const DeviceOptions options_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(Device& device, const DeviceOptions& options) {
  return std::make_shared<CudaBackend>(static_cast<CudaDevice&>(device), options);
}

}  // namespace plait::gpu::cuda
