#include "support.h"

#include <sys/mman.h>
#include <unistd.h>

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "base/text.h"
#include "graph/primitives.h"

namespace plait::testing {
namespace {

constexpr std::byte sentinel{0xa5};

GraphBuilder as_builder(const Definition& definition) {
  return [definition](Tracer& tracer) { return definition(tracer.inputs()); };
}

}  // namespace

FencedArray::FencedArray(DType dtype, const Sizes& sizes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t bytes = std::max<int64_t>(checked_byte_count(dtype, sizes), byte_width(dtype));
  const int64_t length = align_up(bytes, page) + page;
  auto* base = static_cast<std::byte*>(
      mmap(nullptr, length + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(base + length, page, PROT_NONE);
  std::fill_n(base, length, sentinel);
  before_ = {base, base + length - bytes};
  array = {dtype, sizes,
           Memory(base + length - bytes, [=](std::byte*) { munmap(base, length + page); })};
}

bool FencedArray::is_intact() const {
  return std::ranges::all_of(before_, [](std::byte value) { return value == sentinel; });
}

bool is_exhaustive() { return std::getenv("PLAIT_TEST_ALL") != nullptr; }

int sample_start(int size, int total) {
  const char* seed = std::getenv("PLAIT_TEST_SAMPLE");
  if (seed == nullptr || size >= total) return 0;
  return static_cast<int>(std::stoull(seed) % (total / size)) * size;
}

std::vector<cpu::Target> emulated_targets() {
  return map_each(foreign_targets(), [](const cpu::Target& foreign) {
    cpu::Target target = cpu::host_target();
    target.vector_bytes = foreign.vector_bytes;
    target.vector_registers = foreign.vector_registers;
    target.dot_product_type = foreign.dot_product_type;
    return target;
  });
}

std::vector<cpu::Target> foreign_targets() {
  std::vector<cpu::Target> targets{{"x86_64-linux-gnu", "x86-64-v3", "", 32, 16},
                                   {"x86_64-linux-gnu", "cascadelake", "", 64, 32},
                                   {"aarch64-linux-gnu", "neoverse-n1", "", 16, 32}};
  targets[1].dot_product_type = DType::UInt8;
  targets[2].dot_product_type = DType::Int8;
  return targets;
}

cpu::Target with_tiny_caches(cpu::Target target) {
  target.level1_bytes = 4096;
  target.level2_bytes = 16384;
  target.level3_bytes = 16384;
  return target;
}

Array random_values(DType dtype, const Sizes& sizes, uint64_t seed) {
  const Array floats = random_floats(sizes, seed);
  Array array = Array::uninitialized(dtype, sizes);
  // Bytes then reach both ends of their range.
  const double spread = byte_width(dtype) == 1 ? 100 : 1;
  const double middle = dtype == DType::UInt8 ? 128 : 0;
  for (int64_t n = 0; n < array.size(); ++n) {
    Scalar::from_real(floats.at(n).real() * spread + middle, DType::Float64)
        .cast(dtype)
        .store(array.data(), n);
  }
  return array;
}

void check_on_every_target(const std::vector<TensorType>& types, const Definition& definition,
                           const std::vector<Sizes>& cases, double tolerance) {
  for (const cpu::Target& target : emulated_targets()) {
    CompiledFunction function = compile(types, definition, with_tiny_caches(target));
    for (const Sizes& symbols : cases) {
      SCOPED_TRACE(text("{}-byte vectors, sizes {}", target.vector_bytes, join(symbols)));
      int seed = 0;
      const std::vector<Array> inputs = map_each(types, [&](const TensorType& type) {
        return random_values(type.dtype, evaluate(type.shape, symbols), ++seed);
      });
      expect_matches_reference(function, types, definition, inputs, tolerance);
    }
  }
}

Plan plan_of(const std::vector<TensorType>& types, const Definition& definition,
             const cpu::Target& target) {
  return compile(types, definition, target).compile_ahead()->plan();
}

std::string schedules_in(const Plan& plan) {
  const auto name = [](const Step& step) {
    return step.launch.kernel.substr(0, step.launch.kernel.find('_'));
  };
  return join(map_each(plan.steps, name), " ");
}

Array random_floats(const Sizes& sizes, uint64_t seed) {
  Array array = Array::uninitialized(DType::Float32, sizes);
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  for (int64_t n = 0, size = array.size(); n < size; ++n) {
    Scalar::from_real(normal(random), array.dtype).store(array.data(), n);
  }
  return array;
}

CompiledFunction::CompiledFunction(const Signature& signature, const GraphBuilder& build,
                                   std::shared_ptr<const Backend> backend, int threads)
    : source_{{},
              [build](Tracer& tracer) -> SourceTrace { return {stage_closed(tracer, build)}; },
              [signature] { return signature; }},
      program_(std::make_unique<Program>(
          ProgramOptions{{.threads = threads}, std::move(backend), {.own_memory = true}})) {}

CompiledFunction::Bound CompiledFunction::prepare_call(std::span<const Array> inputs) {
  const Tensors arguments = map_each(inputs, [](const Array& input) { return constant(input); });
  const Program::BoundCall call = program_->bind(source_, arguments);
  return {call.specialization->executable(), call.symbols};
}

std::vector<Array> CompiledFunction::operator()(std::span<const Array> inputs) {
  const auto [executable, symbols] = prepare_call(inputs);
  return map_each(executable->run(inputs, symbols, {threads()}),
                  [](const Array& output) { return output.on(nullptr); });
}

Signature signature_of(const std::vector<TensorType>& types) {
  return map_each(types, [](const TensorType& type) { return Parameter{"x", type}; });
}

CompiledFunction compile(const std::vector<TensorType>& types, const Definition& definition,
                         const cpu::Target& target, int threads) {
  return {signature_of(types), as_builder(definition), cpu::make_backend(target), threads};
}

::testing::AssertionResult agree(const Array& actual, const Array& expected, double tolerance) {
  if (actual.type() != expected.type()) {
    return ::testing::AssertionFailure() << text("{} is not {}", actual.type(), expected.type());
  }
  double scale = 1;
  for (int64_t n = 0; n < expected.size(); ++n) {
    if (std::isfinite(expected.at(n).real())) {
      scale = std::max(scale, std::abs(expected.at(n).real()));
    }
  }
  for (int64_t n = 0; n < expected.size(); ++n) {
    const Scalar got = actual.at(n);
    const Scalar wanted = expected.at(n);
    if (got.integer() == wanted.integer()) continue;
    if (is_float(expected.dtype) && std::isnan(got.real()) && std::isnan(wanted.real())) continue;
    if (is_float(expected.dtype) && std::abs(got.real() - wanted.real()) <= tolerance * scale) {
      continue;
    }
    return ::testing::AssertionFailure()
           << text("element {} of {} is {}, not {}", n, expected.type(), got, wanted);
  }
  return ::testing::AssertionSuccess();
}

void expect_matches_reference(CompiledFunction& function, const std::vector<TensorType>& types,
                              const Definition& definition, const std::vector<Array>& inputs,
                              double tolerance) {
  CompiledFunction oracle(signature_of(types), as_builder(definition), reference::make_backend(),
                          1);
  const std::vector<Array> expected = oracle(inputs);
  const auto fence = [](const Array& array) { return FencedArray(array.dtype, array.sizes); };
  const auto unwrap = [](const FencedArray& fenced) { return fenced.array; };
  const std::vector<Array> fenced_inputs = map_each(map_each(inputs, fence), unwrap);
  for (int n = 0; n < count(inputs); ++n) {
    std::ranges::copy(inputs[n].bytes(), fenced_inputs[n].data());
  }
  const std::vector<FencedArray> outputs = map_each(expected, fence);

  const auto [executable, symbols] = function.prepare_call(inputs);
  std::vector<Array> fenced_outputs = map_each(outputs, unwrap);
  executable->run_into(fenced_inputs, fenced_outputs, symbols, {function.threads()});
  for (int n = 0; n < count(outputs); ++n) {
    EXPECT_TRUE(agree(outputs[n].array, expected[n], tolerance)) << "output " << n;
    EXPECT_TRUE(outputs[n].is_intact()) << "output " << n;
  }
}

int64_t weight_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const PlanBuffer& buffer : plan.buffers) {
    if (buffer.role == PlanBuffer::Role::Constant) bytes += byte_count(buffer.type).offset();
  }
  return bytes;
}

Function with_packed_weights(const Backend& backend, Function function) {
  const BackendPasses own = backend.passes();
  for (const Pass& pass : own.convolutions) function = pass.run(function);
  function = simplify(decompose(
      function, [&](const Composite& whole) { return backend.claims(whole).has_value(); }));
  for (const Pass& pass : joined(own.layout_selection, own.weight_packing)) {
    function = pass.run(function);
  }
  return function;
}

}  // namespace plait::testing
