#include <bit>

#include "ops/activations.h"
#include "ops/elementwise.h"
#include "support.h"

namespace plait::testing {
namespace {

double error_in_ulp(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(actual)) {
    return std::isnan(exact) == std::isnan(actual) ? 0 : HUGE_VAL;
  }
  if (std::isinf(rounded) || std::isinf(actual)) return actual == rounded ? 0 : HUGE_VAL;
  return std::abs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

/// Goes through the float32 bit patterns at a prime step, and through the special values.
void expect_within_4_ulp(const std::function<Tensor(const Tensor&)>& function,
                         double (*exact)(double)) {
  CompiledFunction compiled = compile({{DType::Float32, {Expr::symbol(0, "n")}}},
                                      [&](const Tensors& x) { return Tensors{function(x[0])}; });
  double worst = 0;
  float worst_at = 0;
  const uint64_t step = is_exhaustive() ? 13 : 1009;
  for (uint64_t bits = 0; bits < uint64_t{1} << 32;) {
    std::vector<float> values{0, -0.0F, 1, 1e9F, HUGE_VALF, -HUGE_VALF};
    for (; bits < uint64_t{1} << 32 && values.size() < 1'000'000; bits += step) {
      values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    }
    const Tensor result =
        constant(compiled(std::vector{array_of(Tensor({count(values)}, values))})[0]);
    for (size_t n = 0; const float actual : result.values<float>()) {
      const float x = values[n++];
      if (const double error = error_in_ulp(actual, exact(x)); error > worst) {
        worst = error;
        worst_at = x;
      }
    }
  }
  std::cout << "largest error: " << worst << " ULP, at " << worst_at << '\n';
  EXPECT_LE(worst, 4);
}

void expect_within_4_ulp(MapOp op, double (*exact)(double)) {
  expect_within_4_ulp([op](const Tensor& x) { return ops::elementwise(op, {x}); }, exact);
}

TEST(VectorMath, Exp) { expect_within_4_ulp(MapOp::Exp, std::exp); }
TEST(VectorMath, Log) { expect_within_4_ulp(MapOp::Log, std::log); }
TEST(VectorMath, Log1p) { expect_within_4_ulp(MapOp::Log1p, std::log1p); }
TEST(VectorMath, Tanh) { expect_within_4_ulp(MapOp::Tanh, std::tanh); }
TEST(VectorMath, Erf) { expect_within_4_ulp(MapOp::Erf, std::erf); }
TEST(VectorMath, Sin) { expect_within_4_ulp(MapOp::Sin, std::sin); }
TEST(VectorMath, Cos) { expect_within_4_ulp(MapOp::Cos, std::cos); }

TEST(VectorMath, Sigmoid) {
  expect_within_4_ulp(ops::sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); });
}

TEST(VectorMath, Softplus) {
  expect_within_4_ulp(ops::softplus,
                      [](double x) { return x > 100 ? x : std::log1p(std::exp(x)); });
}

}  // namespace
}  // namespace plait::testing
