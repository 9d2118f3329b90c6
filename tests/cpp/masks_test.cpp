#include "backends/cpu/llvm/machine_code.h"
#include "base/text.h"
#include "kernel/builder.h"
#include "support.h"

// Masked loads and stores, with masks of which LLVM can work out all, part or none.

namespace plait::testing::masks_test {
namespace {

using kernel::Opcode;
using kernel::Value;

enum class Known : uint8_t { All, Window, Nothing };

/// Lanes from `begin` up to `end` are on, if a switch is.
struct Access {
  int elements() const { return (end - begin - 1) * stride + 1; }

  kernel::Type type;
  int stride;
  int begin;
  int end;
  Known known;
};

/// Buffers 0 and 1 hold only the window. It loads from the first and stores to the second, and
/// buffer 2 gets all the lanes that were loaded. The symbols are the switch, `begin` and `end`.
kernel::Kernel copying_kernel(const Access& access) {
  kernel::Builder builder;
  const auto buffer = [&](int n) { return builder.pure(Opcode::Buffer, {}, {}, n); };
  const auto symbol = [&](int n) {
    return convert(builder.pure(Opcode::Symbol, {}, {}, n), DType::Int32);
  };
  const Value lane = builder.pure(Opcode::LaneNumbers, {DType::Int32, access.type.lanes});
  Value mask = access.known == Known::Nothing ? (lane >= symbol(1)) & (lane < symbol(2))
                                              : (lane >= access.begin) & (lane < access.end);
  if (access.known != Known::All) mask = mask & (symbol(0) > 0);
  const Value stride = builder.integer(access.stride);
  const Value offset = stride * -access.begin;
  const Value loaded = builder.load(access.type, {buffer(0), offset, stride}, mask);
  builder.store({buffer(1), offset, stride}, loaded, mask);
  builder.store({buffer(2), builder.integer(0), builder.integer(1)}, loaded);
  return std::move(builder).finish();
}

Array filled(Array array, const std::function<int(int)>& element) {
  for (int n = 0; n < array.size(); ++n) {
    Scalar::from_integer(element(n), array.dtype).store(array.data(), n);
  }
  return array;
}

void check_run(const LoadedKernel& code, const Access& access, bool is_on) {
  const DType dtype = access.type.dtype;
  const auto expected = [&](int size, const std::function<int(int)>& element) {
    return filled(Array::uninitialized(dtype, {size}), element);
  };
  constexpr int untouched = 100;
  const FencedArray source(dtype, {access.elements()});
  const FencedArray copy(dtype, {access.elements()});
  const FencedArray lanes(dtype, {access.type.lanes});
  const std::array buffers{filled(source.array, [](int n) { return n + 1; }).data(),
                           filled(copy.array, [](int) { return untouched; }).data(),
                           lanes.array.data()};
  const std::array<int64_t, 3> symbols{is_on ? 1 : 0, access.begin, access.end};
  code.function(buffers.data(), symbols.data(), 0, 1, nullptr, nullptr, nullptr);

  const auto in_lane = [&](int n) {
    return is_on && n >= access.begin && n < access.end ? (n - access.begin) * access.stride + 1
                                                        : 0;
  };
  const auto in_copy = [&](int n) { return is_on && n % access.stride == 0 ? n + 1 : untouched; };
  EXPECT_TRUE(agree(lanes.array, expected(access.type.lanes, in_lane), 0));
  EXPECT_TRUE(agree(copy.array, expected(access.elements(), in_copy), 0));
  EXPECT_TRUE(copy.is_intact());
}

void check_access(const Access& access, const cpu::Target& target) {
  SCOPED_TRACE(text("lanes {} to {} of {} {}, stride {}, known {}, on {}", access.begin, access.end,
                    access.type.lanes, access.type.dtype, access.stride,
                    static_cast<int>(access.known), target.processor));
  const LoadedKernel code =
      cpu::load_object(cpu::compile_object(copying_kernel(access), target, nullptr));
  check_run(code, access, true);
  if (access.known != Known::All) check_run(code, access, false);
}

/// Each generation of x86-64 has its own way to mask.
std::vector<cpu::Target> runnable_targets() {
  const cpu::Target host = cpu::host_target();
  std::vector<cpu::Target> targets{host};
  if (host.vector_bytes == 64) targets.push_back(foreign_targets()[0]);
  if (host.vector_bytes >= 32 && is_exhaustive()) {
    targets.push_back({host.triple, "sandybridge", ""});
    targets.push_back({host.triple, "x86-64", ""});
  }
  return targets;
}

/// Their ends fall on the quarters of the vector, as those of registers do. In test-all, those
/// of up to eight lanes fall anywhere.
void check_windows(kernel::Type type, int stride, const cpu::Target& target) {
  const int step = is_exhaustive() && type.lanes <= 8 ? 1 : std::max(type.lanes / 4, 1);
  for (int begin = 0; begin < type.lanes; begin += step) {
    for (int end = begin + step; end <= type.lanes; end += step) {
      for (const Known known : {Known::All, Known::Window, Known::Nothing}) {
        check_access({type, stride, begin, end, known}, target);
      }
    }
  }
}

TEST(MaskedLanes, TouchNoMemoryAndReadAsZero) {
  std::vector<DType> dtypes{DType::Float32, DType::Int64};
  if (is_exhaustive()) {
    dtypes = joined(dtypes, {DType::Float64, DType::Int32, DType::Float16, DType::UInt8});
  }
  for (const cpu::Target& target : runnable_targets()) {
    for (const DType dtype : dtypes) {
      for (const int lanes : {2, 4, 8, 16}) {
        for (const int stride : {1, 2}) check_windows({dtype, lanes}, stride, target);
      }
    }
  }
}

}  // namespace
}  // namespace plait::testing::masks_test
