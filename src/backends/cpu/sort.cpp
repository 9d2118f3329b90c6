#include <bit>
#include <cmath>

#include "backends/cpu/schedules.h"

// Sorting needs no generated code: one precompiled kernel sorts a row in each task, by keys that
// put the elements of any type in the order of unsigned integers.

namespace plait::cpu {
namespace {

struct Entry {
  uint64_t key;
  int64_t position;
};

struct Rows {
  DType dtype;
  Expr length;
  bool descending;
};

uint64_t key_of(const Scalar& element) {
  constexpr uint64_t sign = uint64_t{1} << 63;
  if (!is_float(element.dtype())) {
    return static_cast<uint64_t>(element.integer()) ^
           (is_signed_integer(element.dtype()) ? sign : 0);
  }
  const double value = element.real();
  if (std::isnan(value)) return ~uint64_t{0};
  // Both zeros get one key.
  const auto magnitude = std::bit_cast<uint64_t>(std::abs(value));
  return value < 0 ? sign - magnitude : sign + magnitude;
}

void sort_rows(std::byte* const* buffers, const int64_t* symbols, int64_t begin, int64_t end,
               std::byte* scratch, KernelStatus* /*status*/, const void* context) {
  const Rows& rows = *static_cast<const Rows*>(context);
  const int64_t length = evaluate(rows.length, std::span(symbols, symbols_needed(rows.length)));
  const std::span entries(reinterpret_cast<Entry*>(scratch), length);
  for (int64_t row = begin; row < end; ++row) {
    for (int64_t n = 0; n < length; ++n) {
      const uint64_t key = key_of(Scalar::load(rows.dtype, buffers[0], row * length + n));
      entries[n] = {rows.descending ? ~key : key, n};
    }
    std::ranges::stable_sort(entries, {}, &Entry::key);
    std::ranges::transform(entries, reinterpret_cast<int64_t*>(buffers[1]) + row * length,
                           &Entry::position);
  }
}

class SortKernel : public KernelSource {
 public:
  explicit SortKernel(const Tensor& result)
      : shape_(shape_of(result)),
        rows_(std::make_shared<Rows>(
            Rows{input_of(result).dtype(), shape_.back(), as<Sort>(result)->descending})) {}

  Launch launch() const override {
    return {.kernel = {},
            .tasks = element_count(part(shape_, 0, count(shape_) - 1)),
            .scratch_bytes = shape_.back() * sizeof(Entry)};
  }

  std::string identity() const override { return {}; }
  std::string compile(const DumpSink& /*dump*/) const override { return {}; }
  LoadedKernel load(const std::string& /*compiled*/) const override { return {sort_rows, rows_}; }

 private:
  Shape shape_;
  std::shared_ptr<const Rows> rows_;
};

}  // namespace

std::unique_ptr<KernelSource> schedule_sort(const kernel::Request& request) {
  return std::make_unique<SortKernel>(request.group.body.outputs[0]);
}

}  // namespace plait::cpu
