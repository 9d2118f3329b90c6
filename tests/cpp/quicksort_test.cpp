#include "backends/cpu/library/quicksort.h"

#include "support.h"

namespace plait::testing::quicksort_test {
namespace {

template <class Key>
void check_sorts(int vector_bytes) {
  std::mt19937_64 random(vector_bytes);
  const std::vector<std::function<Key(int)>> patterns{
      [&](int) { return static_cast<Key>(random()); },
      [&](int) { return static_cast<Key>(random() % 3); },
      [&](int) {
        return random() % 4 == 0 ? std::numeric_limits<Key>::min()
                                 : std::numeric_limits<Key>::max();
      },
      [](int n) { return static_cast<Key>(-n); }, [](int n) { return static_cast<Key>(n % 1000); }};
  for (const int size : joined(sequence(0, 300), {1000, 9000})) {
    for (const auto& pattern : patterns) {
      std::vector<Key> expected = map_each(sequence(0, size), pattern);
      const FencedArray keys(sizeof(Key) == 4 ? DType::Int32 : DType::Int64, {size});
      const FencedArray spare(keys.array.dtype, keys.array.sizes);
      const std::span sorted(reinterpret_cast<Key*>(keys.array.data()), size);
      std::ranges::copy(expected, sorted.begin());
      cpu::quicksort(sorted, reinterpret_cast<Key*>(spare.array.data()), vector_bytes);
      std::ranges::sort(expected);
      ASSERT_TRUE(std::ranges::equal(sorted, expected))
          << size << " keys in vectors of " << vector_bytes;
      ASSERT_TRUE(keys.is_intact() && spare.is_intact());
    }
  }
}

TEST(Quicksort, SortsAtEveryLengthAndWidth) {
  for (const int vector_bytes : cpu::quicksort_vector_bytes()) {
    check_sorts<int32_t>(vector_bytes);
    check_sorts<int64_t>(vector_bytes);
  }
}

}  // namespace
}  // namespace plait::testing::quicksort_test
