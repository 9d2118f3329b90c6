#include "base/containers.h"
#include "runtime/device/device.h"
#include "runtime/memory/memory_planning.h"
#include "runtime/threads/thread_pool.h"

namespace plait {
namespace {

/// Copies the first `length` positions along `axis`.
void copy_past(const Array& past, const Array& present, int axis, int64_t length, int threads) {
  constexpr int64_t bytes_per_thread = 32 << 10;
  const int64_t lines = Array{past.dtype, part(past.sizes, 0, axis), {}}.size();
  const int64_t step = checked_byte_count(past.dtype, part(past.sizes, axis + 1));
  if (lines * length * step == 0) return;
  if (past.device != nullptr) {
    return past.device->copy({present.data(), past.data(), length * step, lines,
                              present.sizes[axis] * step, past.sizes[axis] * step});
  }
  parallel_for(lines, 1 + bytes_per_thread / (length * step), threads,
               [&](int64_t begin, int64_t end, int /*thread*/) {
                 for (int64_t line = begin; line < end; ++line) {
                   std::copy_n(past.data() + line * past.sizes[axis] * step, length * step,
                               present.data() + line * present.sizes[axis] * step);
                 }
               });
}

}  // namespace

Sizes present_sizes(const Plan& plan, const KvCache& cache, const Sizes& symbols) {
  return evaluate(plan.output_types[cache.output].shape, symbols);
}

Sizes open_kv_caches(const Plan& plan, std::span<const Array> inputs, std::span<Array> outputs,
                     Sizes symbols, int threads) {
  for (const KvCache& cache : plan.caches) {
    const Array& past = inputs[cache.input];
    Array& present = outputs[cache.output];
    if (present.data() == nullptr) {
      const DType dtype = plan.output_types[cache.output].dtype;
      const Sizes sizes = present_sizes(plan, cache, symbols);
      present = {dtype, sizes, allocate_on(past.device, checked_byte_count(dtype, sizes)),
                 past.device};
    }
    if (past.data() != present.data()) {
      copy_past(past, present, cache.axis, evaluate(cache.past_length, symbols), threads);
    }
    set_symbol(symbols, cache.capacity_symbol, present.sizes[cache.axis]);
  }
  return symbols;
}

}  // namespace plait
