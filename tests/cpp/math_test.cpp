#include "plait/math.h"

#include <gtest/gtest.h>

#include <cfenv>
#include <cmath>
#include <numbers>
#include <thread>

namespace plait::testing {
namespace {

using math::Context;

/// Long enough for a tail alone, vectors with a tail, and several threads.
constexpr std::array<int64_t, 4> lengths{1, 17, 67, 70001};
constexpr int guard = 99;

/// Values between -1 and 1 for floats, and one more element that no call may touch.
template <class T>
std::vector<T> drawn(int64_t n, int step) {
  std::vector<T> values(n + 1, guard);
  for (int64_t k = 0; k < n; ++k) {
    const int64_t number = (k * step + 3) % 37 - 18;
    values[k] =
        std::is_integral_v<T> ? static_cast<T>(number) : (static_cast<T>(number) + 0.5) / 19;
  }
  return values;
}

template <class T>
struct Case {
  const char* name;
  std::function<void(int64_t n, const T* a, const T* b, T* y, const Context&)> call;
  std::function<double(T a, T b)> exact;
};

template <class T, class Function>
Case<T> unary(const char* name, Function function, double (*exact)(double)) {
  return {name,
          [=](int64_t n, const T* a, const T*, T* y, const Context& on) { function(n, a, y, on); },
          [=](T a, T) { return exact(a); }};
}

template <class T>
void expect_right(const Case<T>& one, int64_t n, const Context& context) {
  const std::vector<T> a = drawn<T>(n, 5);
  const std::vector<T> b = drawn<T>(n, 11);
  std::vector<T> apart = b;
  std::vector<T> in_place = a;
  one.call(n, a.data(), b.data(), apart.data(), context);
  one.call(n, in_place.data(), b.data(), in_place.data(), context);
  for (int64_t k = 0; k <= n; ++k) {
    const double exact = k < n ? one.exact(a[k], b[k]) : guard;
    for (const T actual : {apart[k], in_place[k]}) {
      if (std::isnan(exact) && std::isnan(actual)) continue;
      ASSERT_NEAR(actual, exact, 5e-7 * std::max(std::abs(exact), 1.0))
          << one.name << ", element " << k << " of " << n << " on " << context.device();
    }
  }
}

template <class T>
void expect_right(const std::vector<Case<T>>& cases) {
  for (const Case<T>& one : cases) {
    for (const int64_t n : lengths) expect_right(one, n, Context("cpu", nullptr, 2));
    expect_right(one, 17, Context("reference"));
  }
}

TEST(FlatMath, FunctionsOfOneArray) {
  expect_right<float>({
      unary<float>("abs", math::abs, std::fabs),
      unary<float>("acos", math::acos, std::acos),
      unary<float>("asin", math::asin, std::asin),
      unary<float>("atan", math::atan, std::atan),
      unary<float>("cbrt", math::cbrt, std::cbrt),
      unary<float>("cos", math::cos, std::cos),
      unary<float>("cosh", math::cosh, std::cosh),
      unary<float>("cube", math::cube, [](double x) { return x * x * x; }),
      unary<float>("erf", math::erf, std::erf),
      unary<float>("exp", math::exp, std::exp),
      unary<float>("log", math::log, std::log),
      unary<float>("log1p", math::log1p, std::log1p),
      unary<float>("negative", math::negative, [](double x) { return -x; }),
      unary<float>("normal_cdf", math::normal_cdf,
                   [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }),
      unary<float>("reciprocal", math::reciprocal, [](double x) { return 1 / x; }),
      unary<float>("rsqrt", math::rsqrt, [](double x) { return 1 / std::sqrt(x); }),
      unary<float>("sign", math::sign, [](double x) { return std::copysign(1, x); }),
      unary<float>("sin", math::sin, std::sin),
      unary<float>("sinh", math::sinh, std::sinh),
      unary<float>("sqrt", math::sqrt, std::sqrt),
      unary<float>("square", math::square, [](double x) { return x * x; }),
      unary<float>("tan", math::tan, std::tan),
      unary<float>("tanh", math::tanh, std::tanh),
  });
  expect_right<double>({unary<double>("exp", math::exp, std::exp)});
}

TEST(FlatMath, FunctionsOfTwoArrays) {
  expect_right<float>({
      {"add", math::add, std::plus()},
      {"subtract", math::subtract, std::minus()},
      {"multiply", math::multiply, std::multiplies()},
      {"divide", math::divide, std::divides()},
      {"minimum", math::minimum, [](float a, float b) { return std::min(a, b); }},
      {"maximum", math::maximum, [](float a, float b) { return std::max(a, b); }},
  });
  expect_right<int32_t>({
      {"bitwise_and", math::bitwise_and, std::bit_and()},
      {"bitwise_or", math::bitwise_or, std::bit_or()},
      {"bitwise_xor", math::bitwise_xor, std::bit_xor()},
      {"divide", math::divide, [](int32_t a, int32_t b) { return b == 0 ? 0 : a / b; }},
  });
}

template <class T, class Function>
void expect_truths(const Function& function, const std::array<T, 4>& a, const std::array<T, 4>& b,
                   const std::array<bool, 4>& expected) {
  std::array<bool, 4> y{};
  function(4, a.data(), b.data(), y.data());
  EXPECT_EQ(y, expected);
}

TEST(FlatMath, ComparisonsAndLogicWriteBools) {
  const std::array<float, 4> a{1, 2, 3, NAN};
  const std::array<float, 4> b{2, 2, 2, 2};
  expect_truths(math::equal, a, b, {false, true, false, false});
  expect_truths(math::not_equal, a, b, {true, false, true, true});
  expect_truths(math::less, a, b, {true, false, false, false});
  expect_truths(math::less_equal, a, b, {true, true, false, false});
  expect_truths(math::greater, a, b, {false, false, true, false});
  expect_truths(math::greater_equal, a, b, {false, true, true, false});
  std::array<bool, 4> p{false, false, true, true};
  const std::array<bool, 4> q{false, true, false, true};
  expect_truths(math::logical_and, p, q, {false, false, false, true});
  expect_truths(math::logical_or, p, q, {false, true, true, true});
  expect_truths(math::logical_xor, p, q, {false, true, true, false});
  math::logical_not(4, p.data(), p.data());
  EXPECT_EQ(p, (std::array{true, true, false, false}));
}

TEST(FlatMath, SinCosMayReplaceItsOperand) {
  for (const int64_t n : lengths) {
    const std::vector<float> x = drawn<float>(n, 5);
    std::vector<float> sine = x;
    std::vector<float> cosine(n);
    math::sincos(n, sine.data(), sine.data(), cosine.data());
    for (int64_t k = 0; k < n; ++k) {
      ASSERT_NEAR(sine[k], std::sin(x[k]), 3e-7);
      ASSERT_NEAR(cosine[k], std::cos(x[k]), 3e-7);
    }
  }
}

TEST(FlatMath, CoefficientsComeByValueOrByPointerInAnyType) {
  using Floats = std::vector<float>;
  const Floats x{1, 4, 9};
  const double half = 0.5;
  Floats y(3);
  math::fill(3, 7, y.data());
  EXPECT_EQ(y, (Floats{7, 7, 7}));
  math::pow(3, x.data(), &half, y.data());
  EXPECT_EQ(y, (Floats{1, 2, 3}));
  math::pow(3, y.data(), 3, y.data());
  EXPECT_EQ(y, (Floats{1, 8, 27}));
  math::scale(3, half, x.data(), y.data());
  EXPECT_EQ(y, (Floats{0.5, 2, 4.5}));
  math::axpy(3, &y[1], x.data(), y.data());
  EXPECT_EQ(y, (Floats{2.5, 10, 22.5}));
  math::axpby(3, &half, x.data(), int8_t{-2}, y.data());
  EXPECT_EQ(y, (Floats{-4.5, -18, -40.5}));

  std::vector<int32_t> whole{-7, 16777219};
  math::scale(2, 0.5F, whole.data(), whole.data());
  EXPECT_EQ(whole, (std::vector{-3, 8388609}));

  math::Float16 small{};
  math::fill(1, 1024, &small);
  math::scale(1, 0x1p-30F * 0x1p20F, &small, &small);
  EXPECT_EQ(small, math::Float16{0x3c00});
}

TEST(FlatMath, ComplexNumbersMayBeReplacedInPlace) {
  std::vector<std::complex<float>> z(17, {1, 2});
  math::multiply(17, z.data(), z.data(), z.data());
  EXPECT_EQ(z, (std::vector<std::complex<float>>(17, {-3, 4})));
}

TEST(FlatMath, BadArgumentsAreErrors) {
  std::vector<float> x(8);
  std::vector<int32_t> whole(8);
  float* const nothing = nullptr;
  math::exp(0, nothing, nothing);
  EXPECT_THROW(math::exp(-1, x.data(), x.data()), ArgumentError);
  EXPECT_THROW(math::exp(8, x.data(), nothing), ArgumentError);
  EXPECT_THROW(math::exp(7, x.data(), x.data() + 1), ArgumentError);
  EXPECT_THROW(math::sincos(4, x.data(), x.data() + 4, x.data() + 4), ArgumentError);
  EXPECT_THROW(math::exp(8, whole.data(), whole.data()), ArgumentError);
  EXPECT_THROW(math::bitwise_or(8, x.data(), x.data(), x.data()), ArgumentError);
  EXPECT_THROW(Context("abacus"), ArgumentError);
  EXPECT_THROW(Context("cpu", x.data()), ArgumentError);
}

TEST(FlatMath, TheCallersRoundingModeHasNoEffect) {
  const float one = 1;
  const float tiny = 1e-20F;
  float sum = 0;
  std::fesetround(FE_UPWARD);
  math::add(1, &one, &tiny, &sum);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(sum, 1);
}

TEST(FlatMath, ThreadsMayShareTheFirstCall) {
  std::array<int16_t, 4> values{1, 2, 3, 4};
  {
    std::vector<std::jthread> threads;
    threads.reserve(values.size());
    for (int16_t& value : values) threads.emplace_back([&] { math::square(1, &value, &value); });
  }
  EXPECT_EQ(values, (std::array<int16_t, 4>{1, 4, 9, 16}));
}

}  // namespace
}  // namespace plait::testing
