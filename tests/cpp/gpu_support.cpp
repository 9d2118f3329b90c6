#include "gpu_support.h"

#include "base/text.h"

namespace plait::testing {
namespace {

constexpr std::byte device_sentinel{0x5a};
constexpr int64_t margin_bytes = 256;

/// An array in the middle of a larger one on a device.
class SurroundedArray {
 public:
  SurroundedArray(const Array& like, int shift, Device& device)
      : start_(margin_bytes + shift * byte_width(like.dtype)),
        end_(start_ + std::ssize(like.bytes())) {
    const Array filled = Array::uninitialized(DType::UInt8, {end_ + margin_bytes});
    std::fill_n(filled.data(), filled.size(), device_sentinel);
    whole_ = filled.on(&device);
    array = {like.dtype, like.sizes, Memory(whole_.memory, whole_.data() + start_), &device};
  }

  bool is_intact() const {
    const Array copy = whole_.on(nullptr);
    const auto is_sentinel = [](std::byte value) { return value == device_sentinel; };
    return std::ranges::all_of(copy.bytes().first(start_), is_sentinel) &&
           std::ranges::all_of(copy.bytes().subspan(end_), is_sentinel);
  }

  Array array;

 private:
  int64_t start_;
  int64_t end_;
  Array whole_;
};

}  // namespace

void GpuTest::SetUp() {
  try {
    device_named(GetParam());
  } catch (const ArgumentError& error) {
    if (GetParam() != "cuda" || std::getenv("PLAIT_TEST_CUDA") != nullptr) throw;
    GTEST_SKIP() << error.what();
  }
}

gpu::Gpu& GpuTest::device() const { return static_cast<gpu::Gpu&>(*device_named(GetParam())); }

gpu::Target GpuTest::small_target() const {
  gpu::Target target = device().target();
  target.busy_blocks = 4;
  return target;
}

CompiledFunction GpuTest::compile_for(const gpu::Target& target,
                                      const std::vector<TensorType>& types,
                                      const Definition& definition) const {
  return {signature_of(types), [definition](Tracer& tracer) { return definition(tracer.inputs()); },
          std::make_shared<gpu::GpuBackend>(device(), target), 2};
}

void GpuTest::expect_matches(CompiledFunction& function, const std::vector<Array>& inputs,
                             const std::vector<Array>& expected, double tolerance,
                             int shift) const {
  const auto surround = [&](const Array& array) { return SurroundedArray(array, shift, device()); };
  const std::vector<Array> given = map_each(inputs, [&](const Array& input) {
    Array copy = surround(input).array;
    copy_elements(input, copy);
    return copy;
  });
  const std::vector<SurroundedArray> outputs = map_each(expected, surround);
  std::vector<Array> targets = map_each(outputs, std::mem_fn(&SurroundedArray::array));
  const auto [executable, symbols] = function.prepare_call(inputs);
  executable->run_into(given, targets, symbols, {function.threads()});
  for (int n = 0; n < count(outputs); ++n) {
    EXPECT_TRUE(agree(targets[n].on(nullptr), expected[n], tolerance)) << "output " << n;
    EXPECT_TRUE(outputs[n].is_intact()) << "output " << n;
  }
}

void GpuTest::check_sizes(const std::vector<TensorType>& types, const Definition& definition,
                          const std::vector<Sizes>& cases, double tolerance) const {
  CompiledFunction function = compile_for(small_target(), types, definition);
  CompiledFunction oracle = compile(types, definition);
  for (const Sizes& symbols : cases) {
    SCOPED_TRACE(text("{}, sizes {}", join(types), join(symbols)));
    int seed = 0;
    const std::vector<Array> inputs = map_each(types, [&](const TensorType& type) {
      return random_values(type.dtype, evaluate(type.shape, symbols), ++seed);
    });
    expect_matches(function, inputs, oracle(inputs), tolerance);
  }
}

}  // namespace plait::testing
