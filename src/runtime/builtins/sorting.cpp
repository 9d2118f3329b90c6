#include "runtime/builtins/sorting.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "plait/error.h"
#include "runtime/threads/cancellation.h"

// A row is sorted as 64-bit entries, with an element's position in the low bits and as much of its
// key as fits above them. Elements whose entries tie there are sorted again by the rest of the key.

namespace plait {
namespace {

using Entries = std::span<uint64_t>;

/// Visits the entries, and polls for a cancellation about once in a millisecond.
template <class Visit>
void for_each_entry(Entries entries, const Visit& visit) {
  constexpr size_t entries_per_poll = 1 << 17;
  for (size_t first = 0; first < entries.size(); first += entries_per_poll) {
    if (first > 0 && Interruption::is_stopping()) throw CancelledError("the call was cancelled");
    const size_t end = std::min(entries.size(), first + entries_per_poll);
    for (size_t n = first; n < end; ++n) visit(entries[n]);
  }
}

/// A stable radix sort by the highest `bits` bits, from the lowest digit up.
void radix_sort(Entries entries, Entries spare, int bits) {
  // Writing to more places at once would miss the first cache, and a short row has to repay the
  // clearing of the counts.
  constexpr int widest_digit = 11;
  const int most = std::min<int>(widest_digit, static_cast<int>(std::bit_width(entries.size())));
  const int passes = (bits + most - 1) / most;
  const int width = (bits + passes - 1) / passes;
  std::array<size_t, size_t{1} << widest_digit> room;
  const std::span places(room.data(), size_t{1} << width);
  Entries from = entries;
  Entries to = spare.first(entries.size());
  for (int shift = 64 - bits; shift < 64; shift += width) {
    const auto place_of = [shift, places](uint64_t entry) -> size_t& {
      return places[(entry >> shift) & (places.size() - 1)];
    };
    std::ranges::fill(places, 0);
    for_each_entry(from, [&](uint64_t entry) { ++place_of(entry); });
    if (place_of(from[0]) == from.size()) continue;
    std::exclusive_scan(places.begin(), places.end(), places.begin(), size_t{0});
    for_each_entry(from, [&](uint64_t entry) { to[place_of(entry)++] = entry; });
    std::swap(from, to);
  }
  if (from.data() != entries.data()) std::ranges::copy(from, entries.begin());
}

/// The bits of a float type's infinity, moved up to end a 64-bit word.
uint64_t infinity_of(DType dtype) {
  const int exponent_bits = dtype == DType::Float64 ? 11 : dtype == DType::Float16 ? 5 : 8;
  return ((uint64_t{1} << exponent_bits) - 1) << (63 - exponent_bits);
}

class RowSorter {
 public:
  RowSorter(const SortedRows& rows, int64_t length, std::byte* scratch)
      : dtype_(rows.dtype),
        key_bits_(8 * byte_width(dtype_)),
        position_bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(length)))),
        position_mask_((uint64_t{1} << position_bits_) - 1),
        reversal_(rows.descending ? ~uint64_t{0} : 0),
        spare_(reinterpret_cast<uint64_t*>(scratch), length) {}

  void sort(const std::byte* row, Entries positions) {
    row_ = row;
    std::iota(positions.begin(), positions.end(), 0);
    sort_ties(positions, 0);
    for (uint64_t& entry : positions) entry &= position_mask_;
  }

 private:
  /// Takes entries in the order of their positions, whose keys agree in their first `known` bits.
  void sort_ties(Entries entries, int known) {
    constexpr size_t fewest_for_radix = 48;
    set_keys(entries, known);
    const int bits = std::min(key_bits_ - known, 64 - position_bits_);
    if (entries.size() < fewest_for_radix) {
      std::ranges::sort(entries);
    } else {
      radix_sort(entries, spare_, bits);
    }
    if (known + bits == key_bits_) return;
    for (auto first = entries.begin(); first != entries.end();) {
      const auto differs = [&](uint64_t entry) { return (entry ^ *first) > position_mask_; };
      const auto end = std::find_if(first + 1, entries.end(), differs);
      if (end - first > 1) sort_ties({first, end}, known + bits);
      first = end;
    }
  }

  void set_keys(Entries entries, int known) const {
    switch (key_bits_) {
      case 8: return set_keys_from<uint8_t>(entries, known);
      case 16: return set_keys_from<uint16_t>(entries, known);
      case 32: return set_keys_from<uint32_t>(entries, known);
      default: return set_keys_from<uint64_t>(entries, known);
    }
  }

  /// Keys put the elements of any type in the order of unsigned integers.
  template <class Bits>
  void set_keys_from(Entries entries, int known) const {
    constexpr uint64_t sign = uint64_t{1} << 63;
    constexpr int unused_bits = 64 - 8 * sizeof(Bits);
    const bool are_floats = is_float(dtype_);
    const uint64_t infinity = infinity_of(dtype_);
    const uint64_t bias = is_signed_integer(dtype_) ? sign : 0;
    const Bits largest = dtype_ == DType::Bool ? 1 : ~Bits{0};
    for_each_entry(entries, [&, *this](uint64_t& entry) {
      const uint64_t position = entry & position_mask_;
      Bits element = 0;
      std::memcpy(&element, row_ + position * sizeof(Bits), sizeof(Bits));
      const uint64_t raised = uint64_t{std::min(element, largest)} << unused_bits;
      uint64_t key = raised ^ bias;
      if (are_floats) {
        // Both zeros get one key, and so do all NaNs. A branch on the sign would be mispredicted.
        const uint64_t magnitude = raised & ~sign;
        const uint64_t negative = -(raised >> 63);
        key = magnitude > infinity ? ~uint64_t{0} : sign + ((magnitude ^ negative) - negative);
      }
      entry = (((key ^ reversal_) << known) & ~position_mask_) | position;
    });
  }

  DType dtype_;
  int key_bits_;
  int position_bits_;
  uint64_t position_mask_;
  uint64_t reversal_;
  Entries spare_;
  const std::byte* row_ = nullptr;
};

}  // namespace

Expr SortedRows::scratch_bytes() const { return length * sizeof(uint64_t); }

void sort_rows(std::byte* const* buffers, const int64_t* symbols, int64_t begin, int64_t end,
               std::byte* scratch, KernelStatus* /*status*/, const void* context) {
  const SortedRows& rows = *static_cast<const SortedRows*>(context);
  const int64_t length = evaluate(rows.length, std::span(symbols, symbols_needed(rows.length)));
  RowSorter sorter(rows, length, scratch);
  for (int64_t row = begin; row < end; ++row) {
    sorter.sort(buffers[0] + row * length * byte_width(rows.dtype),
                Entries(reinterpret_cast<uint64_t*>(buffers[1]) + row * length, length));
  }
}

}  // namespace plait
