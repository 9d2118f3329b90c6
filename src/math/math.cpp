#include "plait/math.h"

#include <array>
#include <atomic>
#include <numbers>

#include "backends/cpu/backend.h"
#include "base/text.h"
#include "compiler/pipeline.h"
#include "ops/elementwise.h"
#include "ops/promotion.h"
#include "ops/views.h"
#include "runtime/cores.h"
#include "runtime/float_mode.h"
#include "runtime/thread_pool.h"

namespace plait::math {
namespace {

constexpr std::array<std::string_view, 2> devices{"cpu", "reference"};

/// The most that any function takes.
constexpr int coefficient_limit = 2;
constexpr int argument_limit = 5;

/// Fewer elements are not worth handing to another thread.
constexpr int64_t elements_per_thread = 16384;

/// The addresses of the arrays, the coefficients and the result, in this order.
using Arguments = std::array<std::byte*, argument_limit>;

std::byte* as_bytes(const void* pointer) {
  return static_cast<std::byte*>(const_cast<void*>(pointer));
}

int64_t distance(const void* from, const void* to) {
  return reinterpret_cast<intptr_t>(to) - reinterpret_cast<intptr_t>(from);
}

size_t device_number(std::string_view device) {
  return std::ranges::find(devices, device) - devices.begin();
}

DType working_type(DType data, const std::vector<DType>& coefficients) {
  if (!is_complex(data) && std::ranges::any_of(coefficients, is_complex)) {
    fail<ArgumentError>("math: a complex coefficient does not fit {} data", dtype_name(data));
  }
  const bool needs_fractions = is_integer(data) && std::ranges::any_of(coefficients, is_float);
  return needs_fractions ? DType::Float64 : arithmetic_type(data);
}

/// Schedules take a register of float32 at a step. With one element type throughout, a step can
/// fill registers with narrower ones, and take two so that their latencies overlap.
std::shared_ptr<const Backend> backend_for_flat_arrays(std::string_view device, DType dtype) {
  if (device != "cpu") return backend_for(device);
  cpu::Target target = cpu::host_target();
  target.vector_bytes *= byte_width(dtype) == 1 ? 4 : 2;
  return cpu::make_backend(std::move(target));
}

/// A function compiled for one device.
class Program {
 public:
  Program(const Function& function, std::string_view device)
      : inputs_(map_each(function.inputs, type_of)),
        executable_(
            Pipeline(backend_for_flat_arrays(device, inputs_[0].dtype), 1).compile(function, {})) {
    const Plan& plan = executable_->plan();
    // The parts of a complex number are stored one at a time, so they cannot be replaced in place.
    if (device != "cpu" || plan.steps.size() != 1 || is_complex(inputs_[0].dtype)) return;
    const Step& step = plan.steps[0];
    if (step.launch.scratch_bytes != 0) return;
    std::vector<int> order;
    for (const int buffer : joined(step.reads, step.writes)) {
      const PlanBuffer& entry = plan.buffers[buffer];
      if (entry.role != PlanBuffer::Role::Input && entry.role != PlanBuffer::Role::Output) return;
      order.push_back(entry.position +
                      (entry.role == PlanBuffer::Role::Output ? count(inputs_) : 0));
    }
    order_ = std::move(order);
  }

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
  /// The result gets memory of its own first, since a later step may still read an operand.
  void run_plan(int64_t length, const Arguments& arguments, int threads) const {
    const Sizes symbols{length};
    const auto* argument = arguments.begin();
    const std::vector<Array> inputs = map_each(inputs_, [&](const TensorType& type) {
      return Array{type.dtype, evaluate(type.shape, symbols), Memory(Memory(), *argument++)};
    });
    const Array result = executable_->run(inputs, symbols, {.threads = threads})[0];
    std::ranges::copy(result.bytes(), *argument);
  }

  std::vector<TensorType> inputs_;
  std::unique_ptr<Executable> executable_;
  /// If the plan is one elementwise kernel, which argument each of its buffers is.
  std::vector<int> order_;
};

}  // namespace

Context::Context(std::string_view device, void* stream, std::optional<int> threads)
    : stream_(stream), threads_(choose_thread_count(threads)) {
  if (!contains(devices, device)) {
    fail<ArgumentError>("there is no device {}: the devices are {}", quote(device),
                        join(map_each(devices, quote), " and "));
  }
  if (stream != nullptr) fail<ArgumentError>("the device {} has no streams", quote(device));
  device_ = devices[device_number(device)];
}

const Context& default_context() {
  static const Context context;
  return context;
}

namespace detail {

class Kernel::State {
 public:
  State(Formula formula, DType data, DType result, std::vector<DType> coefficients)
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
    std::array<std::complex<double>, coefficient_limit> copies;
    for (int n = 0; n < count(coefficients); ++n) {
      *next = as_bytes(&copies[n]);
      // What `fill` writes is converted once, straight to the type of the result.
      const DType dtype = arrays.empty() ? result_ : working_;
      Scalar::load(coefficients_[n], as_bytes(coefficients[n]), 0).cast(dtype).store(*next++, 0);
    }
    *next = as_bytes(result);
    program(context.device(), count(arrays)).run(length, arguments, context.threads());
  }

 private:
  void check_overlap(int64_t length, const void* array, const void* result) const {
    const int64_t written = length * byte_width(result_);
    const int64_t read = length * byte_width(data_);
    const int64_t gap = distance(array, result);
    if (gap >= read || -gap >= written || (gap == 0 && read == written)) return;
    throw ArgumentError("math: the result overlaps an operand without replacing it exactly");
  }

  const Program& program(std::string_view device, int arrays) {
    const size_t number = device_number(device);
    if (!is_compiled_[number]) {
      const std::scoped_lock lock(mutex_);
      if (!programs_[number]) programs_[number] = std::make_unique<Program>(traced(arrays), device);
      is_compiled_[number] = true;
    }
    return *programs_[number];
  }

  Function traced(int arrays) const {
    const Shape shape{Expr::symbol(0, "n")};
    std::vector<TensorType> types(arrays, {data_, shape});
    types.resize(arrays + coefficients_.size(), {arrays == 0 ? result_ : working_, {}});
    return trace(types, [&](const Tensors& inputs) {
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
  const std::vector<DType> coefficients_;
  std::mutex mutex_;
  std::array<std::atomic<bool>, devices.size()> is_compiled_{};
  std::array<std::unique_ptr<Program>, devices.size()> programs_;
};

Kernel::Kernel(Formula formula, DType data, DType result, std::vector<DType> coefficients)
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
