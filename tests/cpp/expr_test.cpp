#include "base/expr.h"

#include "base/text.h"
#include "support.h"

namespace plait::testing::expr_test {
namespace {

const Expr batch = Expr::symbol(0, "batch");
const Expr length = Expr::symbol(1, "length");

/// An expression, and the same computation on plain numbers.
struct Sample {
  Expr expression;
  std::function<int64_t(const Sizes& symbols, const Sizes& indices)> value;
};

const Shape extents{batch, length, 4, batch* length};

Sample leaf(const Expr& expression) {
  return {expression, [=](const Sizes& symbols, const Sizes& indices) {
            return evaluate(expression, symbols, indices);
          }};
}

int64_t floored(int64_t x, int64_t y) {
  return static_cast<int64_t>(std::floor(static_cast<double>(x) / static_cast<double>(y)));
}

Sample random_sample(std::mt19937& random, int depth) {
  const std::vector<Expr> divisors{2, 3, 4, 8, 12, length, length * 4, batch * length, length + 1};
  const std::vector<Expr> leaves = joined(identity_indices(extents), {batch, length, 1, -3, 8});
  if (depth == 0) return leaf(leaves[random() % leaves.size()]);
  const Sample x = random_sample(random, depth - 1);
  const unsigned choice = random() % 8;
  const Sample y = choice < 4 ? leaf(divisors[random() % divisors.size()])
                              : random_sample(random, static_cast<int>(random() % depth));
  const auto both = [&](const Expr& expression, int64_t (*combine)(int64_t, int64_t)) {
    return Sample{expression, [=](const Sizes& s, const Sizes& i) {
                    return combine(x.value(s, i), y.value(s, i));
                  }};
  };
  const Expr& left = x.expression;
  const Expr& right = y.expression;
  switch (choice) {
    case 0: return both(floor_divide(left, right), floored);
    case 1:
      return both(modulo(left, right), [](int64_t a, int64_t b) { return a - floored(a, b) * b; });
    case 2: return both(left * right, [](int64_t a, int64_t b) { return a * b; });
    case 3:
      return both(floor_divide(left, right) * right + modulo(left, right),
                  [](int64_t a, int64_t) { return a; });
    case 4: return both(left - right, [](int64_t a, int64_t b) { return a - b; });
    case 5:
      if (random() % 2 == 0) {
        return both(minimum(left, right), [](int64_t a, int64_t b) { return std::min(a, b); });
      }
      return both(maximum(left, right), [](int64_t a, int64_t b) { return std::max(a, b); });
    default: return both(left + right, [](int64_t a, int64_t b) { return a + b; });
  }
}

void check_everywhere(const Sample& sample, const Sizes& symbols) {
  const Expr& expression = sample.expression;
  const bool is_proved_nonnegative = is_nonnegative(expression);
  Sizes indices(extents.size());
  do {
    const int64_t value = sample.value(symbols, indices);
    ASSERT_EQ(evaluate(expression, symbols, indices), value) << to_string(expression);
    ASSERT_TRUE(value >= expression.bounds().low && value <= expression.bounds().high)
        << to_string(expression);
    ASSERT_TRUE(value >= 0 || !is_proved_nonnegative) << to_string(expression);
  } while (advance(indices, evaluate(extents, symbols)));
}

TEST(Expr, AgreesWithBruteForce) {
  std::mt19937 random(1);
  for (int trial = 0; trial < (is_exhaustive() ? 100'000 : 10'000) && !HasFailure(); ++trial) {
    const Sample sample = random_sample(random, 1 + trial % 6);
    for (const Sizes& symbols : {Sizes{1, 1}, Sizes{2, 3}, Sizes{3, 1}, Sizes{1, 5}}) {
      check_everywhere(sample, symbols);
    }
  }
}

TEST(Expr, CancelsReshapeChains) {
  const std::vector<Shape> shapes{{batch, length, 384},
                                  {batch * length, 12, 32},
                                  {batch, length * 384},
                                  {batch, length, 6, 2, 32},
                                  {batch * length * 384}};
  for (const Shape& first : shapes) {
    for (const Shape& second : shapes) {
      const Indices start = identity_indices(first);
      const Indices there = unflatten_index(flatten_index(start, first), second);
      EXPECT_EQ(join(unflatten_index(flatten_index(there, second), first)), join(start))
          << join(second);
    }
  }
}

TEST(Expr, CancelsReshapesOfSizesThatFollowAStride) {
  const Expr height = floor_divide(batch - 1, 2) + 1;
  const Expr width = floor_divide(length - 1, 4) * 4 + 4;
  const Shape image{192, height, width};
  const Shape groups{32, height * width * 6};
  const Indices start = identity_indices(image);
  const Indices there = unflatten_index(flatten_index(start, image), groups);
  EXPECT_EQ(there[0], floor_divide(start[0], 6));
  EXPECT_EQ(join(unflatten_index(flatten_index(there, groups), image)), join(start));
}

TEST(Expr, DividesBySums) {
  const Expr total = batch + length;
  const Expr row = Expr::index(0, 7);
  const Expr column = Expr::index(1, total);
  EXPECT_EQ(floor_divide(row * total + column, total), row);
  EXPECT_EQ(modulo(row * total + column, total), column);
}

TEST(Expr, KnowsWhatMinimumImplies) {
  EXPECT_EQ(minimum(minimum(length, 512), length), minimum(length, 512));
  EXPECT_TRUE(is_nonnegative(length - minimum(length, 512)));
  EXPECT_FALSE(is_nonnegative(512 - length));
}

TEST(Expr, RefusesOverflow) {
  EXPECT_THROW(Expr(int64_t{1} << 40) * (int64_t{1} << 40), ArgumentError);
  EXPECT_THROW(evaluate(batch * length, Sizes{int64_t{1} << 40, int64_t{1} << 40}), ArgumentError);
}

}  // namespace
}  // namespace plait::testing::expr_test
