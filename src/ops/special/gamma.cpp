#include <array>
#include <cmath>
#include <numbers>

#include "ops/core/core.h"
#include "ops/special/double_precision.h"
#include "plait/special.h"
#include "plait/transforms.h"

// The gamma family. Each function is an asymptotic series, a recurrence that carries a small
// argument to where the series is exact, and a reflection formula for the negative arguments.

namespace plait::special {

using namespace ops;
using std::numbers::pi;

namespace {

/// The Bernoulli numbers B2, B4 and so on.
constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                               5.0 / 66, -691.0 / 2730, 7.0 / 6};
/// The series of gammaln and digamma are exact to float64 from here on.
constexpr int series_start = 12;
/// The series of the higher derivatives start at twice that, which suffices up to this order.
constexpr int highest_polygamma = 8;

double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

/// Each Bernoulli number B(m) times `weight` of m.
std::vector<double> bernoulli_terms(const std::function<double(int)>& weight) {
  return map_each(sequence(0, count(bernoulli)),
                  [&](int k) { return bernoulli[k] * weight(2 * k + 2); });
}

/// Pi times `x`, less whole half turns.
Tensor reduced_angle(const Tensor& x) { return (x - round(x)) * pi; }

Tensor log_gamma_value(const Tensor& given) {
  const Tensor x = cast(given, DType::Float64);
  const Tensor y = where(x < 0.5, 1 - x, x);
  const Tensor is_small = y < series_start;
  const Tensor z = where(is_small, y + series_start, y);
  const std::vector<double> terms = bernoulli_terms([](int m) { return 1.0 / (m * (m - 1)); });
  Tensor rising = y;
  for (int k = 1; k < series_start; ++k) rising *= y + k;
  const Tensor stirling = (z - 0.5) * log(z) - z + std::log(2 * pi) / 2;
  const Tensor direct =
      stirling + polynomial(1 / (z * z), terms) / z - where(is_small, log(rising), 0);
  const Tensor reflected = std::log(pi) - log(abs(sin(reduced_angle(x)))) - direct;
  const Tensor result = where((x == 1) | (x == 2), 0, where(x < 0.5, reflected, direct));
  return cast(where(isinf(x), infinity, result), given.dtype());
}

Tensor digamma_value(const Tensor& given) {
  const Tensor x = cast(given, DType::Float64);
  const Tensor y = where(x < 0, 1 - x, x);
  const Tensor z = y + series_start;
  const std::vector<double> terms = joined({0.0}, bernoulli_terms([](int m) { return 1.0 / m; }));
  Tensor direct = log(z) - 0.5 / z - polynomial(1 / (z * z), terms);
  for (int k = series_start - 1; k > 0; --k) direct -= 1 / (y + k);
  // Adding 0 to y would lose the sign of a zero, which chooses the side of the pole.
  direct -= 1 / y;
  const Tensor reflected = where(x == round(x), std::numeric_limits<double>::quiet_NaN(),
                                 direct - pi / tan(reduced_angle(x)));
  return cast(where(x < 0, reflected, direct), given.dtype());
}

Tensor inverse_power(const Tensor& x, int exponent) {
  const Tensor inverse = 1 / x;
  Tensor product = inverse;
  for (int k = 1; k < exponent; ++k) product *= inverse;
  return product;
}

/// Derivative number `order` of the cotangent, as a polynomial in the cotangent.
std::vector<double> cotangent_derivative(int order) {
  std::vector<double> coefficients{0, 1};
  for (int step = 0; step < order; ++step) {
    std::vector<double> next(coefficients.size() + 1);
    for (int k = 1; k < count(coefficients); ++k) {
      next[k - 1] -= k * coefficients[k];
      next[k + 1] -= k * coefficients[k];
    }
    coefficients = next;
  }
  return coefficients;
}

/// This formula is differentiated as it stands, so the branch that is not taken must stay finite.
Tensor polygamma_value(int order, const Tensor& x) {
  const Tensor y = where(x < 0, 1 - x, x);
  const Tensor z = y + 2 * series_start;
  const std::vector<double> terms =
      joined({factorial(order - 1)},
             bernoulli_terms([&](int m) { return factorial(m - 1 + order) / factorial(m); }));
  Tensor size =
      (polynomial(1 / (z * z), terms) + factorial(order) / 2 / z) * inverse_power(z, order);
  for (int k = 2 * series_start - 1; k >= 0; --k) {
    size += inverse_power(y + k, order + 1) * factorial(order);
  }
  const Tensor cotangent = 1 / tan(reduced_angle(where(x < 0, x, -0.25)));
  const Tensor poles = polynomial(cotangent, cotangent_derivative(order)) * std::pow(pi, order + 1);
  const double direction = order % 2 == 1 ? 1 : -1;
  return where(x < 0, where(x == round(x), direction * infinity, -size - poles), size * direction);
}

/// Euler and Maclaurin's formula, for a positive `q`.
Tensor zeta_of_positive(const Tensor& s, const Tensor& q) {
  const Tensor z = q + series_start;
  Tensor factor = s / z;
  Tensor tail = z / (s - 1) + 0.5;
  for (int k = 0; k < count(bernoulli); ++k) {
    tail += factor * (bernoulli[k] / factorial(2 * k + 2));
    factor *= (s + (2 * k + 1)) * (s + (2 * k + 2)) / (z * z);
  }
  const Tensor last = pow(z, -s);
  const Tensor steps = cast(positions({series_start}, 0), DType::Float64);
  return sum(pow(expand_dims(q, -1) + steps, -expand_dims(s, -1)), -1) +
         where(last == 0, 0, tail * last);
}

}  // namespace

Tensor gammaln(const Tensor& x) {
  return with_slope("gammaln", x, log_gamma_value,
                    [](const Tensor& wide, const Tensor& /*result*/) { return digamma(wide); });
}

Tensor digamma(const Tensor& x) {
  return with_slope("digamma", x, digamma_value, [](const Tensor& wide, const Tensor& /*result*/) {
    return polygamma(1, wide);
  });
}

Tensor polygamma(int64_t n, const Tensor& x) {
  if (n < 0) fail<ArgumentError>("polygamma: the order {} is negative", n);
  if (n > highest_polygamma) {
    fail<UnsupportedError>("polygamma: the order {} is past the limit of {}", n, highest_polygamma);
  }
  if (n == 0) return digamma(x);
  const Tensor value = as_real_float(x, "polygamma");
  return cast(polygamma_value(static_cast<int>(n), cast(value, DType::Float64)), value.dtype());
}

Tensor zeta(const Operand& s, const Operand& q) {
  return in_double_precision({s, q}, "zeta", [](const Tensors& given) {
    const Tensors x = broadcast_together(given, "zeta");
    const Tensor is_pole = (x[0] == 1) | ((x[0] > 1) & (x[1] <= 0) & (x[1] == floor(x[1])));
    const Tensor is_mirrored = (x[1] < 0) & !is_pole;
    // The terms with a negative base mirror those from 1 - fraction up to -q.
    const Tensor fraction = where(is_mirrored, x[1] - floor(x[1]), 0.5);
    const Tensor starts = stack(
        {where(is_mirrored, fraction, x[1]), 1 - fraction, where(is_mirrored, 1 - x[1], 0.5)});
    const Tensors sums = unstack(zeta_of_positive(x[0], starts));
    const Tensor sign = pow(scalar_like(x[0], -1), where(is_mirrored, stop_gradient(x[0]), 0));
    const Tensor value = where(is_mirrored, sums[0] + sign * (sums[1] - sums[2]), sums[0]);
    return where(is_pole, infinity,
                 where(x[0] > 1, value, std::numeric_limits<double>::quiet_NaN()));
  });
}

}  // namespace plait::special
