#include <bit>
#include <numbers>

#include "backends/cpu/llvm/machine_code.h"
#include "kernel/builder.h"
#include "ops/core/core.h"
#include "plait/activations.h"
#include "support.h"

namespace plait::testing {
namespace {

double error_in_ulp(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(actual)) {
    return std::isnan(exact) == std::isnan(actual) ? 0 : HUGE_VAL;
  }
  if (std::isinf(rounded) || std::isinf(actual)) return actual == rounded ? 0 : HUGE_VAL;
  if (exact == 0 && std::signbit(actual) != std::signbit(exact)) return HUGE_VAL;
  return std::abs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

/// A function of x, and of y if it takes two operands.
struct Sweep {
  const char* name;
  std::function<Tensor(const Tensor& x, const Tensor& y)> function;
  std::function<double(double x, double y)> exact;
};

Sweep unary(const char* name, Tensor (*function)(const Tensor&), double (*exact)(double)) {
  return {name, [=](const Tensor& x, const Tensor&) { return function(x); },
          [=](double x, double) { return exact(x); }};
}

Sweep binary(const char* name, Tensor (*function)(const Operand&, const Operand&),
             double (*exact)(double, double)) {
  return {name, function, exact};
}

/// By bisection on whichever of erf and erfc keeps the digits.
double inverse_erf(double x) {
  const double target = std::abs(x);
  if (!(target < 1)) return target == 1 ? x * HUGE_VAL : std::nan("");
  if (target < 1e-8) return x / (2 * std::numbers::inv_sqrtpi);
  double low = 0;
  double high = 6 * target;
  for (int step = 0; step < 36; ++step) {
    const double middle = (low + high) / 2;
    const bool is_below = target < 0.5 ? std::erf(middle) < target : std::erfc(middle) > 1 - target;
    (is_below ? low : high) = middle;
  }
  return std::copysign(low, x);
}

std::vector<Sweep> sweeps() {
  return {
      unary("exp", exp, std::exp),
      unary("expm1", expm1, std::expm1),
      unary("log", log, std::log),
      unary("log1p", log1p, std::log1p),
      unary("log2", log2, std::log2),
      unary("log10", log10, std::log10),
      unary("rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }),
      unary("cbrt", cbrt, std::cbrt),
      unary("sin", sin, std::sin),
      unary("cos", cos, std::cos),
      unary("tan", tan, std::tan),
      unary("asin", asin, std::asin),
      unary("acos", acos, std::acos),
      unary("atan", atan, std::atan),
      unary("sinh", sinh, std::sinh),
      unary("cosh", cosh, std::cosh),
      unary("tanh", tanh, std::tanh),
      unary("asinh", asinh, std::asinh),
      unary("acosh", acosh, std::acosh),
      unary("atanh", atanh, std::atanh),
      unary("erf", erf, std::erf),
      unary("erfc", erfc, std::erfc),
      unary("erfinv", erfinv, inverse_erf),
      unary("sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }),
      unary("softplus", softplus, [](double x) { return x > 100 ? x : std::log1p(std::exp(x)); }),
      binary("pow", pow, std::pow),
      binary("atan2", atan2, std::atan2),
      binary("hypot", hypot, std::hypot),
      binary("fmod", fmod, std::fmod),
  };
}

class VectorMath : public ::testing::TestWithParam<int> {};

/// x goes through the float32 bit patterns at a prime step, and y takes turns at being moderate,
/// near x and anything. Each batch starts with all pairs of special values.
TEST_P(VectorMath, IsWithin4Ulp) {
  const Sweep sweep = sweeps()[GetParam()];
  const TensorType type{DType::Float32, {Expr::symbol(0, "n")}};
  CompiledFunction compiled = compile(
      {type, type}, [&](const Tensors& in) { return Tensors{sweep.function(in[0], in[1])}; });
  const std::vector<float> special{0, -0.0F, 1, -1, 0.5, -3, 1e9F, HUGE_VALF, -HUGE_VALF, NAN};
  const uint64_t step = is_exhaustive() ? 251 : 8191;
  std::mt19937 random;
  std::uniform_real_distribution<float> moderate(-4, 4);
  std::tuple<double, float, float> worst;
  for (uint64_t bits = 0; bits < uint64_t{1} << 32;) {
    std::vector<float> xs;
    std::vector<float> ys;
    for (const float x : special) {
      xs.insert(xs.end(), special.size(), x);
      ys.insert(ys.end(), special.begin(), special.end());
    }
    for (; bits < uint64_t{1} << 32 && xs.size() < 1'000'000; bits += step) {
      xs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
      const auto anything = std::bit_cast<float>(static_cast<uint32_t>(random()));
      const float y = bits % 3 == 0 ? anything : moderate(random) * (bits % 3 == 1 ? xs.back() : 1);
      // The C library has other rules for a signalling NaN.
      ys.push_back(std::isnan(y) ? NAN : y);
      if (std::isnan(xs.back())) xs.back() = NAN;
    }
    const auto operand = [](const std::vector<float>& values) {
      return Array::view_of(DType::Float32, {count(values)}, std::as_bytes(std::span(values)));
    };
    const Tensor result = constant(compiled(std::vector{operand(xs), operand(ys)})[0]);
    for (size_t n = 0; const float actual : result.values<float>()) {
      const double error = error_in_ulp(actual, sweep.exact(xs[n], ys[n]));
      if (error > std::get<0>(worst)) worst = {error, xs[n], ys[n]};
      ++n;
    }
  }
  const auto [error, x, y] = worst;
  std::cout << sweep.name << ": " << error << " ULP, at " << x << " and " << y << '\n';
  EXPECT_LE(error, 4);
}

INSTANTIATE_TEST_SUITE_P(Functions, VectorMath, ::testing::Range(0, count(sweeps())),
                         [](const auto& test) { return sweeps()[test.param].name; });

TEST(VectorLibrary, IsCalledOnlyWhereTheTargetHasIt) {
  kernel::Builder builder;
  const kernel::Address place{builder.pure(kernel::Opcode::Buffer, {}), builder.integer(0)};
  builder.store(place, kernel::call("cbrt", {builder.reload({DType::Float32, 8}, place)}));
  const kernel::Kernel code = std::move(builder).finish();
  const auto calls = [&](const cpu::Target& target, std::string_view symbol) {
    return cpu::compile_object(code, target, nullptr).find(symbol) != std::string::npos;
  };
  for (const cpu::Target& target : foreign_targets()) EXPECT_FALSE(calls(target, "_ZGV"));
  cpu::Target target = foreign_targets()[1];
  target.library_vector_bytes = 64;
  EXPECT_TRUE(calls(target, "_ZGVeN16v_cbrtf"));
}

TEST(VectorLibrary, ItsNarrowestFormAndPlainLibmAgreeWithTheReference) {
  const std::vector<TensorType> types{{DType::Float32, {67}}};
  const Definition definition = [](const Tensors& x) {
    return Tensors{atan2(sin(x[0]), cbrt(x[0])), tanh(astype(x[0], DType::Float64))};
  };
  for (const int bytes : {0, 16}) {
    cpu::Target target = cpu::host_target();
    target.library_vector_bytes = std::min(bytes, target.library_vector_bytes);
    CompiledFunction compiled = compile(types, definition, target);
    expect_matches_reference(compiled, types, definition, {random_floats({67}, 1)}, 1e-6);
  }
}

}  // namespace
}  // namespace plait::testing
