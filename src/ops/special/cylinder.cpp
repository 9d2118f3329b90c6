#include <cmath>
#include <numbers>

#include "ops/core/core.h"
#include "plait/special.h"

// The Bessel functions J, Y and K. Near 0 they are power series. Farther out they are a wave or a
// decay, times the integral of exp(-u^2) u^(2n) (1 + u^2 / 2z)^(n - 1/2), where z is x for K and
// -ix for the others. The trapezoid rule gives such an integral to the last digit.

namespace plait::special {

using namespace ops;

namespace {

/// From these arguments on, the integrand's poles lie 2 or more from the real axis.
constexpr double wave_start = 4;
constexpr double decay_start = 2;
constexpr int trapezoid_nodes = 22;
constexpr double trapezoid_step = 0.3;

struct NearZero {
  /// J or I.
  Tensor regular;
  /// Y times pi / 2, or else K with its sign changed for order 0.
  Tensor singular;
};

/// `sign` is -1 for J and Y, and 1 for I and K.
NearZero series_near_zero(const Tensor& x, int order, int sign) {
  std::vector<double> plain{1};
  std::vector<double> with_digammas{std::numbers::egamma - order * 0.5};
  double digammas = with_digammas[0];
  for (int k = 1; k < 20; ++k) {
    plain.push_back(plain.back() * sign / (k * (k + order)));
    digammas -= 0.5 / k + 0.5 / (k + order);
    with_digammas.push_back(plain.back() * digammas);
  }
  const auto sum_of = [&](const std::vector<double>& terms) {
    const Tensor total = polynomial(x * x * 0.25, terms);
    return order == 0 ? total : total * x * 0.5;
  };
  const Tensor regular = sum_of(plain);
  const Tensor singular = xlogy(regular, x * 0.5) + sum_of(with_digammas);
  return {regular, order == 0 ? singular : singular + sign / x};
}

/// Gives u^2 / 2x at each node, along a new last axis.
Tensor node_ratios(const Tensor& x) {
  const Tensor u = cast(positions({trapezoid_nodes}, 0), DType::Float64) * trapezoid_step;
  return u * u / (expand_dims(x, -1) * 2);
}

/// The integral is scaled to be 1 if all factors are.
Tensor integrate_nodes(const Tensor& factors, int order) {
  const std::vector<double> weights = map_each(sequence(0, trapezoid_nodes), [&](int n) {
    const double square = std::pow(n * trapezoid_step, 2);
    return (n == 0 ? 1 : 2) * trapezoid_step * std::numbers::inv_sqrtpi * std::exp(-square) *
           (order == 0 ? 1 : 2 * square);
  });
  return sum(factors * Tensor({trapezoid_nodes}, weights), -1);
}

template <int Order, bool IsScaled>
Tensor decay_value(const Tensor& given) {
  const Tensor x = cast(given, DType::Float64);
  const Tensor near = series_near_zero(x, Order, 1).singular * (Order == 0 ? -1 : 1);
  const Tensor root = sqrt(node_ratios(x) + 1);
  const Tensor far =
      integrate_nodes(Order == 0 ? 1 / root : root, Order) * sqrt(std::numbers::pi / 2 / x);
  return cast(
      where(x < decay_start, IsScaled ? near * exp(x) : near, IsScaled ? far : far * exp(-x)),
      given.dtype());
}

template <int Order, bool IsSecondKind>
Tensor wave_value(const Tensor& given) {
  const Tensor signed_x = cast(given, DType::Float64);
  const Tensor x = IsSecondKind ? signed_x : abs(signed_x);
  const NearZero near = series_near_zero(x, Order, -1);
  // These are the parts of sqrt(1 + i t), or for order 0 of its inverse.
  const Tensor t = node_ratios(x);
  const Tensor size = sqrt(t * t + 1);
  const Tensor real_part = sqrt((size + 1) * 0.5);
  const Tensor imaginary_part = t / (real_part * 2);
  const Tensor p = integrate_nodes(Order == 0 ? real_part / size : real_part, Order);
  const Tensor q = integrate_nodes(Order == 0 ? -imaginary_part / size : imaginary_part, Order);
  // Subtracting the phase from a large x would round it.
  const Tensor cosine = Order == 0 ? sin(x) + cos(x) : sin(x) - cos(x);
  const Tensor sine = Order == 0 ? sin(x) - cos(x) : -sin(x) - cos(x);
  const Tensor far = (IsSecondKind ? p * sine + q * cosine : p * cosine - q * sine) * rsqrt(x) *
                     std::numbers::inv_sqrtpi;
  const Tensor value = where(
      x < wave_start, IsSecondKind ? near.singular * (2 / std::numbers::pi) : near.regular, far);
  return cast(Order == 1 && !IsSecondKind ? where(signed_x < 0, -value, value) : value,
              given.dtype());
}

}  // namespace

Tensor bessel_j0(const Tensor& x) {
  return with_slope("bessel_j0", x, wave_value<0, false>,
                    [](const Tensor& wide, const Tensor& /*result*/) { return -bessel_j1(wide); });
}

Tensor bessel_j1(const Tensor& x) {
  return with_slope(
      "bessel_j1", x, wave_value<1, false>, [](const Tensor& wide, const Tensor& result) {
        return bessel_j0(wide) - where(wide == 0, 0.5, result / where(wide == 0, 1, wide));
      });
}

Tensor bessel_y0(const Tensor& x) {
  return with_slope("bessel_y0", x, wave_value<0, true>,
                    [](const Tensor& wide, const Tensor& /*result*/) { return -bessel_y1(wide); });
}

Tensor bessel_y1(const Tensor& x) {
  return with_slope(
      "bessel_y1", x, wave_value<1, true>,
      [](const Tensor& wide, const Tensor& result) { return bessel_y0(wide) - result / wide; });
}

Tensor modified_bessel_k0(const Tensor& x) {
  return with_slope(
      "modified_bessel_k0", x, decay_value<0, false>,
      [](const Tensor& wide, const Tensor& /*result*/) { return -modified_bessel_k1(wide); });
}

Tensor modified_bessel_k1(const Tensor& x) {
  return with_slope("modified_bessel_k1", x, decay_value<1, false>,
                    [](const Tensor& wide, const Tensor& result) {
                      return -modified_bessel_k0(wide) - result / wide;
                    });
}

Tensor scaled_modified_bessel_k0(const Tensor& x) {
  return with_slope("scaled_modified_bessel_k0", x, decay_value<0, true>,
                    [](const Tensor& wide, const Tensor& result) {
                      return result - scaled_modified_bessel_k1(wide);
                    });
}

Tensor scaled_modified_bessel_k1(const Tensor& x) {
  return with_slope("scaled_modified_bessel_k1", x, decay_value<1, true>,
                    [](const Tensor& wide, const Tensor& result) {
                      return result - scaled_modified_bessel_k0(wide) - result / wide;
                    });
}

}  // namespace plait::special
