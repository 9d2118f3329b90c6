// Times each function of plait::math on float32 arrays of one length, and prints the seconds for a
// call as JSON. bench/suites/flat_math.py runs it.

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <functional>
#include <iostream>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "plait/math.h"

namespace {

namespace math = plait::math;

using Clock = std::chrono::steady_clock;

/// Returns the median over batches that last about a millisecond each.
double seconds_per_call(const std::function<void()>& call, double seconds) {
  const auto time_batch = [&](int calls) {
    const Clock::time_point start = Clock::now();
    for (int n = 0; n < calls; ++n) call();
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  call();
  int calls = 1;
  while (time_batch(calls) < 1e-3) calls *= 2;
  std::vector<double> times;
  for (double spent = 0; spent < seconds || times.empty(); spent += times.back()) {
    times.push_back(time_batch(calls));
  }
  std::ranges::sort(times);
  return times[times.size() / 2] / calls;
}

/// Draws an array that starts on a cache line, as PyTorch's arrays do.
template <class T>
T* drawn(size_t length, double low, double high) {
  static std::vector<std::vector<std::byte>> blocks;
  static std::mt19937 random;
  size_t space = length * sizeof(T) + 64;
  void* start = blocks.emplace_back(space).data();
  auto* values = static_cast<T*>(std::align(64, length * sizeof(T), start, space));
  std::uniform_real_distribution<double> uniform(low, high);
  std::generate_n(values, length, [&] {
    return static_cast<T>(std::is_integral_v<T> ? std::floor(uniform(random)) : uniform(random));
  });
  return values;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) {
    std::cerr << "usage: math_calls LENGTH SECONDS\n";
    return 2;
  }
  const int64_t n = std::stoll(arguments[1]);
  const double seconds = std::stod(arguments[2]);
  const auto floats = [&] { return drawn<float>(n, 0.1, 0.9); };
  const auto integers = [&] { return drawn<int32_t>(n, 0, 1000); };
  const auto bools = [&] { return drawn<bool>(n, 0, 2); };
  const auto [a, b, y, z] = std::array{floats(), floats(), floats(), floats()};
  const auto [i, j, k] = std::array{integers(), integers(), integers()};
  const auto [p, q, r] = std::array{bools(), bools(), bools()};

  const char* separator = "{";
  const auto time = [&](const char* name, const auto& function, auto... operands) {
    const double each = seconds_per_call([&] { function(n, operands...); }, seconds);
    std::cout << std::exchange(separator, ", ") << '"' << name << "\": " << each;
  };
  time("abs", math::abs, a, y);
  time("acos", math::acos, a, y);
  time("asin", math::asin, a, y);
  time("atan", math::atan, a, y);
  time("cbrt", math::cbrt, a, y);
  time("cos", math::cos, a, y);
  time("cosh", math::cosh, a, y);
  time("cube", math::cube, a, y);
  time("erf", math::erf, a, y);
  time("exp", math::exp, a, y);
  time("log", math::log, a, y);
  time("log1p", math::log1p, a, y);
  time("negative", math::negative, a, y);
  time("normal_cdf", math::normal_cdf, a, y);
  time("reciprocal", math::reciprocal, a, y);
  time("rsqrt", math::rsqrt, a, y);
  time("sign", math::sign, a, y);
  time("sin", math::sin, a, y);
  time("sinh", math::sinh, a, y);
  time("sqrt", math::sqrt, a, y);
  time("square", math::square, a, y);
  time("tan", math::tan, a, y);
  time("tanh", math::tanh, a, y);
  time("add", math::add, a, b, y);
  time("subtract", math::subtract, a, b, y);
  time("multiply", math::multiply, a, b, y);
  time("divide", math::divide, a, b, y);
  time("minimum", math::minimum, a, b, y);
  time("maximum", math::maximum, a, b, y);
  time("equal", math::equal, a, b, r);
  time("not_equal", math::not_equal, a, b, r);
  time("less", math::less, a, b, r);
  time("less_equal", math::less_equal, a, b, r);
  time("greater", math::greater, a, b, r);
  time("greater_equal", math::greater_equal, a, b, r);
  time("bitwise_and", math::bitwise_and, i, j, k);
  time("bitwise_or", math::bitwise_or, i, j, k);
  time("bitwise_xor", math::bitwise_xor, i, j, k);
  time("logical_not", math::logical_not, p, r);
  time("logical_and", math::logical_and, p, q, r);
  time("logical_or", math::logical_or, p, q, r);
  time("logical_xor", math::logical_xor, p, q, r);
  time("sincos", [](auto... all) { math::sincos(all...); }, a, y, z);
  time("pow", [](auto... all) { math::pow(all...); }, a, 1.7F, y);
  time("fill", [](auto... all) { math::fill(all...); }, 1.5F, y);
  time("scale", [](auto... all) { math::scale(all...); }, 1.5F, a, y);
  time("axpy", [](auto... all) { math::axpy(all...); }, 1.5F, a, y);
  time("axpby", [](auto... all) { math::axpby(all...); }, 1.5F, a, 0.5F, y);
  std::cout << "}\n";
}
