#include "runtime/builtins/sorting.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/scalar.h"
#include "plait/error.h"
#include "runtime/threads/cancellation.h"

namespace plait {
namespace {

struct SortEntry {
  uint64_t key;
  int64_t position;
};

/// Keys put the elements of any type in the order of unsigned integers.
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

/// This many elements or comparisons are a few milliseconds of work.
constexpr int64_t steps_per_poll = 1 << 17;

void poll_at_step(int64_t step) {
  if (step % steps_per_poll == steps_per_poll - 1 && Interruption::is_stopping()) {
    throw CancelledError("the call was cancelled");
  }
}

void sort_entries(std::span<SortEntry> entries) {
  if (std::ssize(entries) < steps_per_poll) {
    std::ranges::stable_sort(entries, {}, &SortEntry::key);
    return;
  }
  int64_t comparisons = 0;
  const auto is_less = [&](uint64_t left, uint64_t right) {
    poll_at_step(comparisons++);
    return left < right;
  };
  std::ranges::stable_sort(entries, is_less, &SortEntry::key);
}

}  // namespace

Expr SortedRows::scratch_bytes() const { return length * sizeof(SortEntry); }

void sort_rows(std::byte* const* buffers, const int64_t* symbols, int64_t begin, int64_t end,
               std::byte* scratch, KernelStatus* /*status*/, const void* context) {
  const SortedRows& rows = *static_cast<const SortedRows*>(context);
  const int64_t length = evaluate(rows.length, std::span(symbols, symbols_needed(rows.length)));
  const std::span entries(reinterpret_cast<SortEntry*>(scratch), length);
  for (int64_t row = begin; row < end; ++row) {
    for (int64_t n = 0; n < length; ++n) {
      const uint64_t key = key_of(Scalar::load(rows.dtype, buffers[0], row * length + n));
      entries[n] = {rows.descending ? ~key : key, n};
      poll_at_step(n);
    }
    sort_entries(entries);
    std::ranges::transform(entries, reinterpret_cast<int64_t*>(buffers[1]) + row * length,
                           &SortEntry::position);
  }
}

}  // namespace plait
