#include <numbers>

#include "ops/special/double_precision.h"
#include "plait/control_flow.h"
#include "plait/special.h"

// Below x = a + 1 a series gives the lower function, and from there on a continued fraction gives
// the upper one. Both take some sqrt(a) rounds, so for a large `a` Temme's expansion gives either.

namespace plait::special {

using namespace ops;

namespace {

constexpr double temme_start = 1e5;
constexpr double rounding_error = 4e-16;

/// The sum of x^n / (a (a + 1) ... (a + n)).
Tensor lower_series(const Tensor& a, const Tensor& x) {
  const auto is_unfinished = [](const Tensors& state) {
    return any(state[1] > state[2] * rounding_error);
  };
  const auto add_term = [&](const Tensors& state) -> Tensors {
    const Tensor term = state[1] * x / (state[0] + 1);
    // An element that has converged stays, so that it does not depend on the others.
    return {state[0] + 1, term,
            where(state[1] > state[2] * rounding_error, state[2] + term, state[2])};
  };
  return while_loop(is_unfinished, add_term, {a, 1 / a, 1 / a})[2];
}

/// Legendre's continued fraction, by Lentz's method.
Tensor upper_fraction(const Tensor& a, const Tensor& x) {
  const auto descend = [&](const Tensors& state) -> Tensors {
    const Tensor n = state[1] + 1;
    const Tensor numerator = n * (a - n);
    const Tensor denominator = x - a + n * 2 + 1;
    const Tensor below = 1 / (denominator + numerator * state[2]);
    const Tensor above = denominator + numerator / state[3];
    return {state[0] & (abs(above * below - 1) > rounding_error), n, below, above,
            where(state[0], state[4] * above * below, state[4])};
  };
  const Tensor first = 1 / (x - a + 1);
  const Tensors start{ones_like(x, DType::Bool), scalar_like(x, 0), first, full_like(x, infinity),
                      first};
  constexpr int64_t most_rounds = 10000;
  return while_loop([](const Tensors& state) { return any(state[0]); }, descend, start,
                    most_rounds)[4];
}

Tensor temme_expansion(const Tensor& a, const Tensor& x, bool is_upper) {
  const Tensor excess = clip((x - a) / a, -0.2, 0.2);
  // This is sqrt(2 (excess - log1p(excess))), whose difference would cancel. Past the limits of
  // the excess, the result is 0 or 1 anyway.
  const std::vector<double> terms = map_each(sequence(0, 18), [](int n) { return 2.0 / (n + 2); });
  const Tensor eta = excess * sqrt(polynomial(-excess, terms));
  const Tensor series =
      polynomial(eta, {-1.0 / 3, 1.0 / 12, -2.0 / 135, 1.0 / 864, 1.0 / 2835, -139.0 / 777600}) +
      polynomial(eta, {-1.0 / 540, -1.0 / 288, 1.0 / 378}) / a;
  const Tensor scaled = eta * sqrt(a * 0.5);
  const Tensor correction = exp(-scaled * scaled) * rsqrt(a * (2 * std::numbers::pi)) * series;
  return is_upper ? erfc(scaled) * 0.5 + correction : erfc(-scaled) * 0.5 - correction;
}

Tensor incomplete_gamma_value(const Tensor& a, const Tensor& x, bool is_upper) {
  const Tensor is_usual = (a > 0) & (a < temme_start) & (x > 0) & (x < infinity);
  const Tensor is_below = x < a + 1;
  // An element that a loop is not for gets arguments that end it at once.
  const auto by = [&](const Tensor& applies, double other_x, const auto& method) {
    return method(where(applies, a, 1), where(applies, x, other_x));
  };
  const Tensor direct = where(is_below, by(is_usual & is_below, 0, lower_series),
                              by(is_usual & !is_below, 2, upper_fraction)) *
                        exp(a * log(x) - x - gammaln(a));
  const Tensor usual = where(is_upper ? is_below : !is_below, 1 - direct, direct);
  const Tensor is_none = (x == 0) | (a == infinity);
  const Tensor is_all = (a == 0) | (x == infinity);
  const Tensor value = where(
      is_none, is_upper ? 1 : 0,
      where(is_all, is_upper ? 0 : 1, where(is_usual, usual, temme_expansion(a, x, is_upper))));
  return where((a >= 0) & (x >= 0) & !(is_none & is_all), value,
               std::numeric_limits<double>::quiet_NaN());
}

Tensor incomplete_gamma(const Operand& a, const Operand& x, bool is_upper) {
  const std::string name = is_upper ? "gammaincc" : "gammainc";
  const auto definition = [=](const Tensors& given) -> Tensors {
    return {incomplete_gamma_value(given[0], given[1], is_upper)};
  };
  const auto derivative = [=](const Backward& backward) -> Tensors {
    if (backward.wanted[0]) fail<UnsupportedError>("{}: there is no derivative for `a`", name);
    const Tensors& given = backward.inputs;
    const Tensor density = exp(xlogy(given[0] - 1, given[1]) - given[1] - gammaln(given[0]));
    return {{}, backward.cotangents[0] * (is_upper ? -density : density)};
  };
  return in_double_precision({a, x}, name, [&](const Tensors& wide) {
    return composite(name, {}, broadcast_together(wide, name), definition, {}, derivative)[0];
  });
}

}  // namespace

Tensor gammainc(const Operand& a, const Operand& x) {
  return incomplete_gamma(a, x, /*is_upper=*/false);
}
Tensor gammaincc(const Operand& a, const Operand& x) {
  return incomplete_gamma(a, x, /*is_upper=*/true);
}

}  // namespace plait::special
