#include <gtest/gtest.h>

#include <cmath>

#include "plait/plait.h"

// Loops, linear algebra and transforms as a C++ user spells them. The Python tests have the depth.

namespace plait::testing {
namespace {

Tensor doubles(const std::vector<int64_t>& shape, const std::vector<double>& values) {
  return {shape, values};
}

void expect_values(const Tensor& found, const std::vector<double>& expected) {
  const std::span<const double> values = found.values<double>();
  ASSERT_EQ(values.size(), expected.size());
  for (size_t n = 0; n < values.size(); ++n) EXPECT_NEAR(values[n], expected[n], 1e-6) << n;
}

TEST(Loops, AScanStacksItsRoundsAndHasAGradient) {
  const auto running_products = [](const Tensor& x, bool reverse) {
    const auto multiply = [](const Tensors& carry, const Tensors& row) {
      return Scanned{{carry[0] * row[0]}, {carry[0] * row[0]}};
    };
    return scan(multiply, {ones({}, DType::Float64)}, {x}, {}, reverse).ys[0];
  };
  const Tensor x = doubles({3}, {2, 3, 5});
  expect_values(running_products(x, false), {2, 6, 30});
  expect_values(running_products(x, true), {30, 15, 5});
  const auto total = [&](const Tensors& all) { return sum(running_products(all[0], false)); };
  expect_values(jit(grad(total))({x})[0], {19, 12, 6});
}

TEST(Loops, ACountedLoopChoosesItsCaseInEachRound) {
  const std::vector<TensorFunction> cases{[](const Tensors& x) { return Tensors{x[0] + 1}; },
                                          [](const Tensors& x) { return Tensors{x[0] * 10}; }};
  const auto round = [&](const Tensor& i, const Tensors& x) { return switch_case(i, cases, x); };
  expect_values(fori_loop(-1, 3, round, {doubles({}, {1})})[0], {300});
}

TEST(Loops, AnAssociativeScanPutsTheEarlierOperandFirst) {
  const auto latest_positive = [](const Tensors& earlier, const Tensors& later) {
    return Tensors{where(later[0] > 0, later[0], earlier[0])};
  };
  expect_values(associative_scan(latest_positive, {doubles({5}, {4, 0, 7, 0, 0})})[0],
                {4, 4, 7, 7, 7});
}

TEST(Linalg, FactorsAndSolves) {
  const Tensor a = doubles({2, 2}, {4, 2, 2, 10});
  expect_values(linalg::cholesky(a), {2, 0, 1, 3});
  expect_values(linalg::solve(a, doubles({2}, {8, 22})), {1, 2});
  expect_values(linalg::eigvalsh(a), {7 - std::sqrt(13), 7 + std::sqrt(13)});
  const auto [p, l, u] = linalg::lu(doubles({2, 2}, {1, 2, 4, 4}));
  expect_values(p, {0, 1, 1, 0});
  expect_values(l, {1, 0, 0.25, 1});
  expect_values(u, {4, 4, 0, 1});
  EXPECT_THROW(linalg::inv(ones({2, 3})), ArgumentError);
}

TEST(Fft, ARealTransformHasHalfTheBins) {
  const Tensor bins = fft::rfft(doubles({4}, {1, 2, 3, 4}));
  expect_values(real(bins), {10, -2, -2});
  expect_values(imag(bins), {0, 2, 0});
  expect_values(fft::irfft(bins), {1, 2, 3, 4});
}

TEST(Jacobians, BothModesAgreeAndGiveAHessian) {
  const Tensors x{doubles({2}, {2, 3})};
  const auto scaled = [](const Tensors& all) { return Tensors{all[0] * prod(all[0])}; };
  expect_values(jacfwd(scaled)(x)[0][0], {12, 4, 9, 12});
  expect_values(jacrev(scaled)(x)[0][0], {12, 4, 9, 12});
  expect_values(hessian([&](const Tensors& all) { return sum(scaled(all)[0]); })(x)[0][0],
                {6, 10, 10, 4});
}

TEST(Optimizers, LbfgsFindsAMinimum) {
  const Variable x(doubles({2}, {0, 0}));
  const optim::Minimum found = optim::LBFGS({{"x", x}}).minimize([&] {
    return sum(square(x.value() * doubles({2}, {1, 10}) - 5));
  });
  expect_values(found.loss, {0});
  expect_values(x.value(), {5, 0.5});
}

}  // namespace
}  // namespace plait::testing
