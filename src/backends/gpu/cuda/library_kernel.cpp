#include "backends/gpu/cuda/api.h"
#include "backends/gpu/cuda/libraries.h"
#include "backends/gpu/packed_weights.h"
#include "backends/work.h"
#include "base/text.h"

namespace plait::gpu::cuda {
namespace {

struct LibraryStep {
  bool is_product() const { return call.kind == LibraryCall::Kind::Product; }
  bool allows_tf32() const {
    return is_product() ? options.allow_tf32
                        : options.allow_tf32_in_convolutions.value_or(options.allow_tf32);
  }

  LibraryCall call;
  std::shared_ptr<const KernelSource> generated;
  Library& library;
  CudaDevice& device;
  DeviceOptions options;
  /// Whether the generated kernel is the GEMV, which every call with few rows runs.
  bool has_gemv;
};

/// False where the generated kernel is the better choice. cuDNN compiles its attention for each
/// shape, which decoding would have it do for each token. NVIDIA warns against the attention of
/// 9.10.0 and 9.10.1.
bool is_worth_asking(const LibraryCall& call, const std::vector<Strided>& operands) {
  constexpr int64_t fewest_queries = 8;
  return call.kind != LibraryCall::Kind::Attention ||
         (operands[0].sizes[2] >= fewest_queries && cudnn().cudnnGetVersion() >= 91002);
}

/// Asks the library once for each form of operands that it meets, and remembers the answer.
class LibraryKernel : public DeviceKernel {
 public:
  LibraryKernel(LibraryStep step, std::shared_ptr<const DeviceKernel> substitute)
      : step_(std::move(step)), substitute_(std::move(substitute)) {}

  void enqueue(const DeviceCall& call) const override {
    const std::vector<Strided> operands =
        map_each(step_.call.operands, [&](const LibraryOperand& operand) {
          return Strided{operand.dtype, evaluate(operand.sizes, call.symbols),
                         evaluate(operand.strides, call.symbols),
                         call.buffers[operand.buffer] +
                             evaluate(operand.offset, call.symbols) * byte_width(operand.dtype)};
        });
    const auto is_empty = [](const Strided& operand) { return contains(operand.sizes, 0); };
    if (std::ranges::none_of(operands, is_empty) && is_worth_asking(step_.call, operands)) {
      try {
        return launch(operands, call);
      } catch (const Declined& declined) {
        note(declined, operands, call.origin);
      }
    }
    substitute().enqueue(call);
  }

  Declines declines() const override {
    const std::scoped_lock lock(step_.library.turn);
    return {*declined_launches_, latest_reason_};
  }

 private:
  /// The library's plan, or else why it has none.
  struct Answer {
    std::shared_ptr<LibraryPlan> plan;
    std::string reason;
  };

  void launch(const std::vector<Strided>& operands, const DeviceCall& call) const {
    const CudaDevice::Entered entered(step_.device);
    std::unique_lock lock(step_.library.turn);
    const std::shared_ptr<Answer> answer = answer_for(operands);
    const std::shared_ptr<LibraryPlan> plan = answer->plan;
    if (!plan) throw Declined(answer->reason);
    // An allocation may call the user's handler, which must not hold up the library.
    lock.unlock();
    std::byte* memory = call.library_memory(plan->workspace_bytes() + widest_alignment);
    const int64_t address = reinterpret_cast<intptr_t>(memory);
    lock.lock();
    try {
      plan->enqueue(operands, memory + (align_up(address, widest_alignment) - address),
                    step_.device.launch_stream());
    } catch (const Declined& declined) {
      // A launch can also fail because the recording is spoiled, which says nothing of the plan.
      if (Recording::current != nullptr) throw Error(declined.what());
      *answer = {nullptr, declined.what()};
      throw;
    }
    if (Recording::current != nullptr) Recording::current->resources.push_back(plan);
  }

  std::shared_ptr<Answer> answer_for(const std::vector<Strided>& operands) const {
    constexpr size_t capacity = 256;
    Sizes key;
    for (const Strided& operand : operands) {
      key = joined(joined(std::move(key), operand.sizes),
                   joined(operand.strides, {operand.alignment()}));
    }
    if (const auto found = answers_.find(key); found != answers_.end()) return found->second;
    if (answers_.size() == capacity) answers_.clear();
    return answers_[key] = std::make_shared<Answer>(ask(operands));
  }

  Answer ask(const std::vector<Strided>& operands) const {
    const auto destroy = [&device = step_.device](LibraryPlan* spent) {
      device.drain();
      const CudaDevice::Entered entered(device);
      delete spent;
    };
    try {
      return {{step_.library.plan(step_.call, operands, step_.allows_tf32()).release(), destroy},
              {}};
    } catch (const Declined& declined) {
      return {nullptr, declined.what()};
    }
  }

  /// Few programs ever need the generated kernel, so it is compiled when one does.
  const DeviceKernel& substitute() const {
    const std::scoped_lock lock(substitute_mutex_);
    if (!substitute_)
      substitute_ = step_.generated->load(step_.generated->compile(nullptr)).on_device;
    return *substitute_;
  }

  void note(const Declined& declined, const std::vector<Strided>& operands,
            std::string_view origin) const {
    const auto type = [](const Strided& x) { return TensorType{x.dtype, to_shape(x.sizes)}; };
    std::string reason =
        text("{}, with operands {}", declined.what(), join(map_each(operands, type)));
    if (step_.options.strict) {
      fail<UnsupportedError>("a library of the device {} declined a call{}, because {}",
                             quote(step_.device.name()),
                             origin.empty() ? "" : text(" (node {})", quote(origin)), reason);
    }
    if (Recording::current != nullptr) {
      Recording::current->counters.push_back(declined_launches_);
    } else {
      ++*declined_launches_;
    }
    const std::scoped_lock lock(step_.library.turn);
    latest_reason_ = std::move(reason);
  }

  const LibraryStep step_;
  const std::shared_ptr<std::atomic<int64_t>> declined_launches_ =
      std::make_shared<std::atomic<int64_t>>(0);
  // The library's lock guards the next two.
  mutable std::map<Sizes, std::shared_ptr<Answer>> answers_;
  mutable std::string latest_reason_;
  mutable std::mutex substitute_mutex_;
  mutable std::shared_ptr<const DeviceKernel> substitute_;
};

class LibrarySource : public KernelSource {
 public:
  explicit LibrarySource(LibraryStep step) : step_(std::move(step)) {}

  Launch launch() const override {
    Launch launch = step_.generated->launch();
    launch.kernel = text("{}_{}", step_.is_product() ? "cublas" : "cudnn",
                         digest(step_.generated->identity()).substr(0, 6));
    return launch;
  }

  std::string identity() const override {
    return step_.has_gemv ? step_.generated->identity() : "";
  }
  std::string compile(const DumpSink& dump) const override {
    return step_.generated->compile(dump);
  }

  LoadedKernel load(const std::string& compiled) const override {
    const auto gemv = step_.has_gemv ? step_.generated->load(compiled).on_device : nullptr;
    return {nullptr, nullptr, std::make_shared<LibraryKernel>(step_, gemv)};
  }

 private:
  LibraryStep step_;
};

}  // namespace

std::unique_ptr<KernelSource> call_library(const kernel::Request& request, Library& library,
                                           CudaDevice& device, const DeviceOptions& options) {
  const kernel::Request generated = generated_form_of(request);
  const bool has_gemv = generated.group.schedule == Schedule::Contraction &&
                        is_packed(main_node<Contract>(generated.group.body));
  return std::make_unique<LibrarySource>(
      LibraryStep{LibraryCall::of(request), generate_kernel(generated, device, device.target()),
                  library, device, options, has_gemv});
}

}  // namespace plait::gpu::cuda
