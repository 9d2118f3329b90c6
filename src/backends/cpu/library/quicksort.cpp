#include "backends/cpu/library/quicksort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "plait/error.h"
#include "runtime/threads/cancellation.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

// Each partition moves the keys to the other of two buffers, filling it from both ends, so that no
// step branches on a key. A few vectors of keys are sorted in registers by a bitonic network.
//
// The packaged SIMD sorts come only as shared libraries, which Plait's would then need at run time.

namespace plait::cpu {
namespace {

/// The network takes at most this many vectors.
constexpr int network_vectors = 16;

/// Its functions are inlined, so they use the instructions that their caller may.
template <class Key, int lanes, int vectors>
struct BitonicNetwork {
  using Vector [[gnu::vector_size(lanes * sizeof(Key))]] = Key;

  [[gnu::always_inline]] void sort(const Key* from, size_t size, Key* to) {
    for (Vector& row : rows) row = Vector{} + std::numeric_limits<Key>::max();
    std::memcpy(&rows, from, size * sizeof(Key));
    merge_runs<2>();
    std::memcpy(to, &rows, size * sizeof(Key));
  }

  /// Makes sorted runs of `length` from those of half that length, and then longer ones.
  template <int length>
  [[gnu::always_inline]] void merge_runs() {
    exchange<length - 1>(std::make_integer_sequence<int, lanes>());
    finish_merge<length / 4>();
    if constexpr (length < lanes * vectors) merge_runs<2 * length>();
  }

  template <int distance>
  [[gnu::always_inline]] void finish_merge() {
    if constexpr (distance > 0) {
      exchange<distance>(std::make_integer_sequence<int, lanes>());
      finish_merge<distance / 2>();
    }
  }

  /// Puts each key in order with the one whose position differs from its own by the bits of `flip`.
  template <int flip, int... lane>
  [[gnu::always_inline]] void exchange(std::integer_sequence<int, lane...> /*lanes*/) {
#pragma GCC unroll 16
    for (int n = 0; n < vectors; ++n) {
      const int partner = n ^ (flip / lanes);
      if (partner < n) continue;
      const Vector other =
          __builtin_shufflevector(rows[partner], rows[partner], (lane ^ (flip % lanes))...);
      const Vector low = rows[n] < other ? rows[n] : other;
      const Vector high = rows[n] < other ? other : rows[n];
      if constexpr (flip < lanes) {
        rows[n] =
            __builtin_shufflevector(low, high, ((lane ^ flip) > lane ? lane : lane + lanes)...);
      } else {
        rows[n] = low;
        rows[partner] = __builtin_shufflevector(high, high, (lane ^ (flip % lanes))...);
      }
    }
  }

  // An array template would drop the vector's attribute.
  Vector rows[vectors];  // NOLINT(modernize-avoid-c-arrays)
};

template <class Key, int lanes, int vectors = network_vectors>
[[gnu::always_inline]] inline void sort_by_network(const Key* from, size_t size, Key* to) {
  if constexpr (vectors > 2) {
    if (size <= lanes * vectors / 2)
      return sort_by_network<Key, lanes, vectors / 2>(from, size, to);
  }
  BitonicNetwork<Key, lanes, vectors> network;
  network.sort(from, size, to);
}

/// A partition under way. Keys that are less than the pivot go to `low`, and the others end at
/// `high`.
template <class Key>
struct Partition {
  /// Takes the remaining keys one by one, and gives the end of the low ones.
  Key* finish() {
    for (; low < high; ++from) {
      const Key key = *from;
      *low = high[-1] = key;
      low += key < pivot;
      high -= key >= pivot;
    }
    return low;
  }

  const Key* from;
  Key pivot;
  Key* low;
  Key* high;
};

/// The steps that have a version for each instruction set.
template <class Key>
struct SortSteps {
  Key* (*partition)(Partition<Key>);
  void (*sort_few)(const Key* from, size_t size, Key* to);
};

template <class Key>
Key* partition_anywhere(Partition<Key> partition) {
  return partition.finish();
}

template <class Key>
void sort_few_anywhere(const Key* from, size_t size, Key* to) {
  std::memmove(to, from, size * sizeof(Key));
  std::sort(to, to + size);
}

#if defined(__x86_64__)

/// For each mask of eight lanes, a permutation with the lanes that are set before the others.
constexpr auto set_lanes_first = [] {
  std::array<std::array<int32_t, 8>, 256> permutations{};
  for (int mask = 0; mask < 256; ++mask) {
    int next = 0;
    for (const int wanted : {1, 0}) {
      for (int lane = 0; lane < 8; ++lane) {
        if ((mask >> lane & 1) == wanted) permutations[mask][next++] = lane;
      }
    }
  }
  return permutations;
}();

template <class Key>
[[gnu::target("avx2,popcnt")]] Key* partition_avx2(Partition<Key> partition) {
  constexpr int lanes = 32 / sizeof(Key);
  const Key* from = partition.from;
  const Key pivot = partition.pivot;
  Key* low = partition.low;
  Key* high = partition.high;
  // The whole vector is stored at both ends, so those must lie two vectors apart.
  for (; high - low >= 2 * lanes; from += lanes) {
    const __m256i keys = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    const __m256i is_low =
        lanes == 8 ? _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int32_t>(pivot)), keys)
                   : _mm256_cmpgt_epi64(_mm256_set1_epi64x(pivot), keys);
    const auto mask = static_cast<unsigned>(_mm256_movemask_ps(_mm256_castsi256_ps(is_low)));
    const __m256i ordered = _mm256_permutevar8x32_epi32(
        keys, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(set_lanes_first[mask].data())));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(low), ordered);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(high - lanes), ordered);
    const int lows = __builtin_popcount(mask) / (8 / lanes);
    low += lows;
    high -= lanes - lows;
  }
  return Partition<Key>{from, pivot, low, high}.finish();
}

/// Moves the first `size` keys of a vector. With room for two whole vectors, no store needs a mask.
template <class Key, bool has_room>
[[gnu::target("avx512f,popcnt")]] void move_avx512(Partition<Key>& partition, int size) {
  constexpr int lanes = 64 / sizeof(Key);
  auto& [from, pivot, low, high] = partition;
  const auto first = [](int number) { return (1U << number) - 1; };
  const auto words = [=](int keys) { return first(keys * (16 / lanes)); };
  const __m512i keys = _mm512_maskz_loadu_epi32(words(size), from);
  const unsigned is_low =
      first(size) &
      (lanes == 16 ? _mm512_cmplt_epi32_mask(keys, _mm512_set1_epi32(static_cast<int32_t>(pivot)))
                   : _mm512_cmplt_epi64_mask(keys, _mm512_set1_epi64(pivot)));
  const int lows = __builtin_popcount(is_low);
  // Compressing straight to memory takes Zen 4 a hundred cycles.
  const __m512i lower = lanes == 16 ? _mm512_mask_compress_epi32(keys, is_low, keys)
                                    : _mm512_mask_compress_epi64(keys, is_low, keys);
  const __m512i higher = lanes == 16 ? _mm512_mask_compress_epi32(keys, ~is_low, keys)
                                     : _mm512_mask_compress_epi64(keys, ~is_low, keys);
  if constexpr (has_room) {
    const __m512i backwards =
        _mm512_set_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    _mm512_storeu_si512(low, lower);
    _mm512_storeu_si512(high - lanes,
                        _mm512_maskz_permutexvar_epi32(
                            words(lanes), backwards ^ _mm512_set1_epi32(16 / lanes - 1), higher));
  } else {
    _mm512_mask_storeu_epi32(low, words(lows), lower);
    _mm512_mask_storeu_epi32(high - (size - lows), words(size - lows), higher);
  }
  from += size;
  low += lows;
  high -= size - lows;
}

template <class Key>
[[gnu::target("avx512f,popcnt"), gnu::flatten]] Key* partition_avx512(Partition<Key> given) {
  constexpr ptrdiff_t lanes = 64 / sizeof(Key);
  Partition<Key> partition = given;
  ptrdiff_t left = given.high - given.low;
  for (; left >= 2 * lanes; left -= lanes) move_avx512<Key, true>(partition, lanes);
  for (; left > 0; left -= lanes)
    move_avx512<Key, false>(partition, static_cast<int>(std::min(left, lanes)));
  return partition.low;
}

template <class Key>
[[gnu::target("avx2")]] void sort_few_avx2(const Key* from, size_t size, Key* to) {
  sort_by_network<Key, 32 / sizeof(Key)>(from, size, to);
}

template <class Key>
[[gnu::target("avx512f")]] void sort_few_avx512(const Key* from, size_t size, Key* to) {
  sort_by_network<Key, 64 / sizeof(Key)>(from, size, to);
}

#endif

template <class Key>
SortSteps<Key> steps_for([[maybe_unused]] int vector_bytes) {
#if defined(__x86_64__)
  if (vector_bytes == 64) return {partition_avx512<Key>, sort_few_avx512<Key>};
  if (vector_bytes == 32) return {partition_avx2<Key>, sort_few_avx2<Key>};
#endif
  return {partition_anywhere<Key>, sort_few_anywhere<Key>};
}

template <class Key>
Key choose_pivot(const Key* keys, size_t size) {
  const auto median = [](Key x, Key y, Key z) {
    return std::max(std::min(x, y), std::min(std::max(x, y), z));
  };
  const size_t step = size / 9;
  const auto median_from = [&](size_t n) {
    return median(keys[n * step], keys[(n + 3) * step], keys[(n + 6) * step]);
  };
  return median(median_from(0), median_from(1), median_from(2));
}

template <class Key>
struct Quicksort {
  /// Sorts the keys at `from` into `result`, which is either `from` or `other`.
  void sort(Key* from, Key* other, Key* result, size_t size, int levels_left) const {
    constexpr size_t keys_per_poll = 1 << 18;
    if (size <= few) return steps.sort_few(from, size, result);
    // Only keys that defeat the choice of pivots get this deep.
    if (levels_left == 0) return sort_few_anywhere(from, size, result);
    if (size > keys_per_poll && Interruption::is_stopping())
      throw CancelledError("the call was cancelled");
    const auto count_less_than = [&](Key pivot) -> size_t {
      return steps.partition({from, pivot, other, other + size}) - other;
    };
    const Key pivot = choose_pivot(from, size);
    size_t lows = count_less_than(pivot);
    if (lows > 0) {
      sort(other, from, result, lows, levels_left - 1);
    } else {
      // The pivot is the least key, and all its copies can be set aside.
      lows = pivot == std::numeric_limits<Key>::max() ? size : count_less_than(pivot + 1);
      std::fill_n(result, lows, pivot);
    }
    sort(other + lows, from + lows, result + lows, size - lows, levels_left - 1);
  }

  SortSteps<Key> steps;
  size_t few;
};

}  // namespace

std::span<const int> quicksort_vector_bytes() {
  static constexpr std::array widths{64, 32, 8};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return widths;
  if (__builtin_cpu_supports("avx2")) return std::span(widths).last(2);
#endif
  return std::span(widths).last(1);
}

template <class Key>
void quicksort(std::span<Key> keys, Key* spare, int vector_bytes) {
  const Quicksort<Key> sorter{steps_for<Key>(vector_bytes),
                              network_vectors * vector_bytes / sizeof(Key)};
  sorter.sort(keys.data(), spare, keys.data(), keys.size(),
              2 * static_cast<int>(std::bit_width(keys.size())));
}

template void quicksort(std::span<int32_t>, int32_t*, int);
template void quicksort(std::span<int64_t>, int64_t*, int);

}  // namespace plait::cpu
