#include <numbers>

#include "ops/core/core.h"
#include "plait/special.h"

// The Bessel functions and erfcx, which change from a direct formula to an asymptotic series.

namespace plait::special {

using namespace ops;

namespace {

constexpr double bessel_series_start = 20;
/// exp(x * x) overflows a little past here.
constexpr double erfcx_series_start = 25;

/// The modified Bessel function of the first kind, of order 0 or 1, in float64 and times exp(-|x|).
Tensor scaled_bessel(const Tensor& given, int order) {
  const Tensor x = cast(given, DType::Float64);
  const Tensor size = abs(x);
  std::vector<double> power_series{1};
  for (int k = 1; k < 38; ++k) power_series.push_back(power_series.back() / (k * (k + order)));
  std::vector<double> asymptotic{1};
  for (int k = 1; k < 24; ++k) {
    asymptotic.push_back(asymptotic.back() * ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k));
  }
  const Tensor near = polynomial(x * x * 0.25, power_series) * exp(-size);
  const Tensor far = polynomial(1 / size, asymptotic) * rsqrt(size * (2 * std::numbers::pi));
  const Tensor is_near = size < bessel_series_start;
  return order == 0 ? where(is_near, near, far) : where(is_near, near * x * 0.5, copysign(far, x));
}

template <int Order, bool IsScaled>
Tensor bessel_value(const Tensor& x) {
  const Tensor scaled = scaled_bessel(x, Order);
  return cast(IsScaled ? scaled : scaled * exp(abs(cast(x, DType::Float64))), x.dtype());
}

/// `value` / x for a `value` that is i1(x) or i1e(x). The quotient tends to a half at 0.
Tensor over_argument(const Tensor& value, const Tensor& x) {
  return where(x == 0, 0.5, value / where(x == 0, 1, x));
}

Tensor scaled_erfc_value(const Tensor& given) {
  const Tensor x = cast(given, DType::Float64);
  std::vector<double> terms{1};
  for (int k = 1; k < 8; ++k) terms.push_back(terms.back() * (1 - 2 * k));
  const Tensor far = polynomial(0.5 / (x * x), terms) * std::numbers::inv_sqrtpi / x;
  return cast(where(x < erfcx_series_start, exp(x * x) * erfc(x), far), given.dtype());
}

}  // namespace

Tensor i0(const Tensor& x) {
  return with_slope("i0", x, bessel_value<0, false>,
                    [](const Tensor& wide, const Tensor& /*result*/) { return i1(wide); });
}

Tensor i1(const Tensor& x) {
  return with_slope("i1", x, bessel_value<1, false>, [](const Tensor& wide, const Tensor& result) {
    return i0(wide) - over_argument(result, wide);
  });
}

Tensor i0e(const Tensor& x) {
  return with_slope("i0e", x, bessel_value<0, true>, [](const Tensor& wide, const Tensor& result) {
    return i1e(wide) - sign(wide) * result;
  });
}

Tensor i1e(const Tensor& x) {
  return with_slope("i1e", x, bessel_value<1, true>, [](const Tensor& wide, const Tensor& result) {
    return i0e(wide) - sign(wide) * result - over_argument(result, wide);
  });
}

Tensor spherical_bessel_j0(const Tensor& x) {
  const Tensor value = as_real_float(x, "spherical_bessel_j0");
  const Tensor regular = cast(where((value == 0) | isinf(value), 1, value), DType::Float64);
  return cast(where(value == 0, 1, where(isinf(value), 0, sin(regular) / regular)), value.dtype());
}

Tensor erfcx(const Tensor& x) {
  return with_slope("erfcx", x, scaled_erfc_value, [](const Tensor& wide, const Tensor& result) {
    return (wide * result - std::numbers::inv_sqrtpi) * 2;
  });
}

}  // namespace plait::special
