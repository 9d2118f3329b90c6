#include <gtest/gtest.h>

#include "plait/creation.h"
#include "plait/indexing.h"
#include "plait/linear_algebra.h"
#include "plait/manipulation.h"
#include "plait/random.h"
#include "plait/reductions.h"

// The Python tests check the values. These check how the operators are spelled in C++.

namespace plait {
namespace {

using Numbers = std::vector<int64_t>;

Numbers numbers_of(const Tensor& x) {
  const std::span values = x.values<int64_t>();
  return {values.begin(), values.end()};
}

Tensor grid() { return reshape(arange(12), {3, -1}); }

TEST(Structure, BracesHoldWhatPythonsBracketsDo) {
  const Tensor columns({2}, Numbers{3, 0});
  EXPECT_EQ(numbers_of(index(grid(), {-1, Slice{.stop = -1, .step = 2}})), (Numbers{8, 10}));
  EXPECT_EQ(index(grid(), {NewAxis{}, Ellipsis{}, columns}).shape(), (Numbers{1, 3, 2}));
  EXPECT_EQ(numbers_of(index_put(grid(), {1, columns}, -1)(1)), (Numbers{-1, 5, 6, -1}));
  EXPECT_EQ(numbers_of(grid()(2, columns)), (Numbers{11, 8}));
  EXPECT_THROW(grid()(3), ArgumentError);
}

TEST(Structure, ListsAndNumbersPickTheirOverloads) {
  EXPECT_EQ(split(grid(), 3).size(), 3);
  EXPECT_EQ(split(grid(), {1, -1}, 1)[1].shape(), (Numbers{3, 3}));
  EXPECT_EQ(pad(grid(), {{1, 2}}, "reflect").shape(), (Numbers{3, 7}));
  EXPECT_EQ(numbers_of(sum(grid(), 1)), (Numbers{6, 22, 38}));
  EXPECT_EQ(sum(grid(), {0, 1}).item<int64_t>(), 66);
  EXPECT_EQ(plait::std(arange(0, 4, 2)).item<float>(), 1);
  EXPECT_EQ(tensordot(grid(), grid()).item<int64_t>(), 506);
  EXPECT_EQ(einsum("ij,ij", {grid(), grid()}).item<int64_t>(), 506);
}

TEST(Structure, ASeedRepeatsItsDraws) {
  const auto first_draw = [] {
    random::seed(1);
    return numbers_of(random::randint({17}, 0, 1000));
  };
  EXPECT_EQ(first_draw(), first_draw());
  EXPECT_NE(numbers_of(random::randint({17}, 0, 1000)), first_draw());
}

}  // namespace
}  // namespace plait
