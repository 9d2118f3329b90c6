#include "plait/math.h"

#include <array>
#include <atomic>
#include <map>
#include <numbers>

#include "backends/cpu/backend.h"
#include "compiler/pipeline.h"
#include "ops/core/core.h"
#include "platform/cores.h"
#include "platform/float_mode.h"
#include "runtime/threads/thread_pool.h"

namespace plait::math {
namespace {

constexpr std::array<std::string_view, 2> host_devices{"cpu", "reference"};

/// No function takes more coefficients or arguments than these.
constexpr int coefficient_limit = 2;
constexpr int argument_limit = 5;

/// Fewer elements than this are not worth handing to another thread.
constexpr int64_t elements_per_thread = 16384;

/// The addresses of the arrays, the coefficients and the result, in this order.
using Arguments = std::array<std::byte*, argument_limit>;

std::byte* as_bytes(const void* pointer) {
  return static_cast<std::byte*>(const_cast<void*>(pointer));
}

int64_t distance(const void* from, const void* to) {
  return reinterpret_cast<intptr_t>(to) - reinterpret_cast<intptr_t>(from);
}

/// Has `work`, which uses the device's own queue, take its turn on the context's stream.
void in_turn(const Context& context, Device& device, const std::function<void()>& work) {
  device.order_streams(context.stream(), device.stream());
  work();
  device.order_streams(device.stream(), context.stream());
}

void copy_bytes(const Context& context, void* to, const void* from, int64_t bytes, bool is_upload) {
  if (bytes < 0 || (bytes > 0 && (to == nullptr || from == nullptr))) {
    fail<ArgumentError>("math: cannot copy {} bytes between these pointers", bytes);
  }
  Device* device = device_named(context.device());
  const auto copy = [&] {
    copy_elements(
        {DType::UInt8, {bytes}, Memory(Memory(), as_bytes(from)), is_upload ? nullptr : device},
        {DType::UInt8, {bytes}, Memory(Memory(), as_bytes(to)), is_upload ? device : nullptr});
  };
  device != nullptr ? in_turn(context, *device, copy) : copy();
}

DType working_type(DType data, const std::vector<detail::CoefficientType>& coefficients) {
  const auto has = [&](bool (*is_kind)(DType)) {
    return std::ranges::any_of(coefficients, is_kind, &detail::CoefficientType::dtype);
  };
  if (!is_complex(data) && has(is_complex)) {
    fail<ArgumentError>("math: a complex coefficient does not fit {} data", dtype_name(data));
  }
  return is_integer(data) && has(is_float) ? DType::Float64 : arithmetic_type(data);
}

/// Schedules take a register of float32 at a step. With one element type throughout, a step can
/// fill registers with narrower ones, and take two so that their latencies overlap.
std::shared_ptr<const Backend> backend_for_flat_arrays(std::string_view device, DType dtype) {
  if (device != "cpu") return backend_for({std::string(device)});
  cpu::Target target = cpu::host_target();
  target.vector_bytes *= byte_width(dtype) == 1 ? 4 : 2;
  return cpu::make_backend(std::move(target));
}

/// A function compiled for one device.
class FlatKernel {
 public:
  FlatKernel(const Function& function, std::string_view device)
      : inputs_(map_each(function.inputs, type_of)),
        executable_(
            Pipeline(backend_for_flat_arrays(device, inputs_[0].dtype), 1).compile(function, {})) {
    const Plan& plan = executable_->plan();
    // The parts of a complex number are stored one at a time, so they cannot be replaced in place.
    if (device == "reference" || plan.steps.size() != 1 || is_complex(inputs_[0].dtype)) return;
    works_in_place_ = true;
    const Step& step = plan.steps[0];
    if (device != "cpu" || step.launch.scratch_bytes != 0) return;
    std::vector<int> order;
    for (const int buffer : joined(step.reads, step.writes)) {
      const PlanBuffer& entry = plan.buffers[buffer];
      if (entry.role != PlanBuffer::Role::Input && entry.role != PlanBuffer::Role::Output) return;
      order.push_back(entry.position +
                      (entry.role == PlanBuffer::Role::Output ? count(inputs_) : 0));
    }
    order_ = std::move(order);
  }

  Device* device() const { return executable_->device(); }

  void run(int64_t length, const Arguments& arguments, int threads) const {
    if (order_.empty()) return run_plan(length, arguments, threads);
    Arguments buffers{};
    std::ranges::transform(order_, buffers.begin(), [&](int n) { return arguments[n]; });
    const LoadedKernel& kernel = executable_->kernel(0);
    const auto run_tasks = [&](int64_t begin, int64_t end, int /*thread*/) {
      KernelStatus status;
      kernel.function(buffers.data(), &length, begin, end, nullptr, &status, kernel.context.get());
    };
    const int64_t tasks = evaluate(executable_->plan().steps[0].launch.tasks, {&length, 1});
    const int64_t grain = tasks / std::max<int64_t>(length / elements_per_thread, 1);
    const DefaultFloatMode mode;
    parallel_for(tasks, std::max<int64_t>(grain, 1), threads, std::cref(run_tasks));
  }

 private:
  /// Unless the kernel works in place, the result gets memory of its own first, since a later step
  /// may still read an operand.
  void run_plan(int64_t length, const Arguments& arguments, int threads) const {
    const Sizes symbols{length};
    const auto* argument = arguments.begin();
    const auto view = [&](const TensorType& type) {
      return Array{type.dtype, evaluate(type.shape, symbols), Memory(Memory(), *argument++),
                   device()};
    };
    const std::vector<Array> inputs = map_each(inputs_, view);
    Array result = view(executable_->plan().output_types[0]);
    if (works_in_place_) return executable_->run_into(inputs, {&result, 1}, symbols, {threads});
    copy_elements(executable_->run(inputs, symbols, {threads})[0], result);
  }

  std::vector<TensorType> inputs_;
  std::unique_ptr<Executable> executable_;
  bool works_in_place_ = false;
  /// If the plan is one elementwise kernel, this list gives the argument for each of its buffers.
  std::vector<int> order_;
};

}  // namespace

Context::Context(std::string_view device, void* stream, std::optional<int> threads)
    : stream_(stream), threads_(choose_thread_count(threads)) {
  Device* gpu = device_named(device);
  if (stream != nullptr && (gpu == nullptr || gpu->stream() == nullptr)) {
    fail<ArgumentError>("the device {} has no streams", quote(device));
  }
  device_ = gpu != nullptr ? gpu->name() : *std::ranges::find(host_devices, device);
}

std::shared_ptr<std::byte> Context::allocate(int64_t bytes) const {
  if (bytes < 0) fail<ArgumentError>("math: {} is not a number of bytes", bytes);
  Device* device = device_named(device_);
  if (device == nullptr) return plait::allocate(bytes);
  // The pool keeps order only among the work on the device's own queue.
  const Memory block = device->allocate(bytes);
  device->order_streams(device->stream(), stream_);
  return {block.get(), [block, device, stream = stream_](std::byte*) { device->outwait(stream); }};
}

void Context::copy_to_device(void* to, const void* from, int64_t bytes) const {
  copy_bytes(*this, to, from, bytes, /*is_upload=*/true);
}

void Context::copy_to_host(void* to, const void* from, int64_t bytes) const {
  copy_bytes(*this, to, from, bytes, /*is_upload=*/false);
}

const Context& default_context() {
  static const Context context;
  return context;
}

namespace detail {

class Kernel::State {
 public:
  State(Formula formula, DType data, DType result, std::vector<CoefficientType> coefficients)
      : formula_(formula),
        data_(data),
        result_(result),
        working_(working_type(data, coefficients)),
        coefficients_(std::move(coefficients)) {}

  void call(int64_t length, std::span<const void* const> arrays,
            std::span<const void* const> coefficients, void* result, const Context& context) {
    if (length < 0 || length > (int64_t{1} << 56)) {
      fail<ArgumentError>("math: {} is not the length of an array", length);
    }
    if (length == 0) return;
    if (contains(arrays, nullptr) || contains(coefficients, nullptr) || result == nullptr) {
      fail<ArgumentError>("math: a pointer is null, though the length is {}", length);
    }
    for (const void* array : arrays) check_overlap(length, array, result);
    Arguments arguments{};
    auto* next = std::ranges::transform(arrays, arguments.begin(), as_bytes).out;
    next[coefficients.size()] = as_bytes(result);
    const FlatKernel& compiled = program(context.device(), count(arrays));
    const DType dtype = coefficient_form(count(arrays));
    std::array<std::complex<double>, coefficient_limit> copies;
    for (int n = 0; n < count(coefficients); ++n) {
      const bool is_far = compiled.device() != nullptr && coefficients_[n].is_pointer;
      next[n] = as_bytes(is_far ? coefficients[n] : &copies[n]);
      if (!is_far)
        Scalar::load(coefficients_[n].dtype, as_bytes(coefficients[n]), 0)
            .cast(dtype)
            .store(next[n], 0);
    }
    if (compiled.device() == nullptr) return compiled.run(length, arguments, context.threads());
    in_turn(context, *compiled.device(), [&] {
      const std::vector<Array> fetched =
          fetch_coefficients({next, coefficients.size()}, dtype, compiled.device());
      compiled.run(length, arguments, context.threads());
    });
  }

 private:
  /// What `fill` writes is converted once, straight to the type of the result.
  DType coefficient_form(int arrays) const { return arrays == 0 ? result_ : working_; }

  /// Points `addresses` at copies on the device, since the kernel may overwrite the originals.
  std::vector<Array> fetch_coefficients(std::span<std::byte*> addresses, DType converted,
                                        Device* device) const {
    return map_each(sequence(0, count(addresses)), [&](int n) {
      const auto [given, is_pointer] = coefficients_[n];
      const Array original{is_pointer ? given : converted,
                           {},
                           Memory(Memory(), addresses[n]),
                           is_pointer ? device : nullptr};
      Array copy{original.dtype, {}, device->allocate(byte_width(original.dtype)), device};
      copy_elements(original, copy);
      addresses[n] = copy.data();
      return copy;
    });
  }

  void check_overlap(int64_t length, const void* array, const void* result) const {
    const int64_t written = length * byte_width(result_);
    const int64_t read = length * byte_width(data_);
    const int64_t gap = distance(array, result);
    if (gap >= read || -gap >= written || (gap == 0 && read == written)) return;
    throw ArgumentError("math: the result overlaps an operand without replacing it exactly");
  }

  const FlatKernel& program(std::string_view device, int arrays) {
    if (const FlatKernel* usual = on_cpu_; usual != nullptr && device == "cpu") return *usual;
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<FlatKernel>& found = programs_[device];
    if (!found)
      found = std::make_unique<FlatKernel>(traced(arrays, !contains(host_devices, device)), device);
    if (device == "cpu") on_cpu_ = found.get();
    return *found;
  }

  /// A GPU converts the coefficients that lie in its memory itself.
  Function traced(int arrays, bool is_for_gpu) const {
    const Shape shape{Expr::symbol(0, "n")};
    std::vector<TensorType> types(arrays, {data_, shape});
    for (const auto [dtype, is_pointer] : coefficients_) {
      types.push_back({is_for_gpu && is_pointer ? dtype : coefficient_form(arrays), {}});
    }
    return trace(types, [&](Tensors inputs) {
      for (int n = arrays; n < count(inputs); ++n)
        inputs[n] = ops::cast(inputs[n], coefficient_form(arrays));
      const Tensor result = formula_(inputs);
      if (coefficients_.empty() && is_float(result.dtype()) && !is_float(real_type(data_))) {
        fail<ArgumentError>("math: this function has no {} results", dtype_name(data_));
      }
      return Tensors{broadcast_to(ops::cast(result, result_), shape)};
    });
  }

  const Formula formula_;
  const DType data_;
  const DType result_;
  const DType working_;
  const std::vector<CoefficientType> coefficients_;
  std::mutex mutex_;
  /// A context's name for its device lasts as long as the process.
  std::map<std::string_view, std::unique_ptr<FlatKernel>> programs_;
  /// The CPU's kernel, which is found without the lock.
  std::atomic<const FlatKernel*> on_cpu_ = nullptr;
};

Kernel::Kernel(Formula formula, DType data, DType result, std::vector<CoefficientType> coefficients)
    : state_(std::make_unique<State>(formula, data, result, std::move(coefficients))) {}

Kernel::~Kernel() = default;

void Kernel::operator()(int64_t length, std::initializer_list<const void*> arrays,
                        std::initializer_list<const void*> coefficients, void* result,
                        const Context& context) const {
  state_->call(length, arrays, coefficients, result, context);
}

void check_apart(int64_t bytes, const void* first, const void* second) {
  if (std::abs(distance(first, second)) < bytes) throw ArgumentError("math: the results overlap");
}

Tensor cube(const Tensor& x) { return plait::pow(x, 3); }

Tensor normal_cdf(const Tensor& x) {
  return ops::widened(ops::as_real_float(x, "normal_cdf"), [](const Tensor& wide) {
    return plait::erfc(wide * (-1 / std::numbers::sqrt2)) * 0.5;
  });
}

Tensor quotient(const Operand& x, const Operand& y) {
  return ops::elementwise(MapOp::Divide, ops::promote({x, y}, "divide"));
}

Tensor raised(const Tensors& operands) { return plait::pow(operands[0], operands[1]); }

Tensor combination(const Tensors& operands) {
  const auto arrays = std::ranges::count(operands, 1, rank_of);
  const auto term = [&](int n) {
    return arrays + n < count(operands) ? operands[n] * operands[arrays + n] : operands[n];
  };
  return arrays == 1 ? term(0) : term(0) + term(1);
}

}  // namespace detail
}  // namespace plait::math
