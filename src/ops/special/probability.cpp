#include <numbers>

#include "ops/core/core.h"
#include "ops/special/double_precision.h"
#include "plait/special.h"

// The special functions that probability densities are written in.

namespace plait::special {

using namespace ops;

namespace {

constexpr double root_of_half = 1 / std::numbers::sqrt2;
constexpr double root_of_half_pi = 1.2533141373155003;

/// The normal distribution function over the density, which neither underflows nor loses digits.
Tensor mills_ratio(const Tensor& x) { return erfcx(x * -root_of_half) * root_of_half_pi; }

Tensor log_ndtr_value(const Tensor& given) {
  const Tensor x = cast(given, DType::Float64);
  const Tensor t = x * root_of_half;
  return cast(where(x < -1, log(erfcx(-t) * 0.5) - t * t, log1p(erfc(t) * -0.5)), given.dtype());
}

/// In the tails, Newton's method refines formula 26.2.23 of Abramowitz and Stegun.
Tensor normal_quantile(const Tensor& centered, const Tensor& log_of_tail) {
  const Tensor t = sqrt(log_of_tail * -2);
  Tensor x = polynomial(t, {2.515517, 0.802853, 0.010328}) /
                 polynomial(t, {1, 1.432788, 0.189269, 0.001308}) -
             t;
  for (int step = 0; step < 3; ++step) x = x - (log_ndtr_value(x) - log_of_tail) * mills_ratio(x);
  const Tensor far = copysign(where(isinf(t), t, x), centered);
  return where(abs(centered) < 0.4, erfinv(centered * 2) * std::numbers::sqrt2,
               where(abs(centered) <= 0.5, far, std::numeric_limits<double>::quiet_NaN()));
}

Tensor ndtri_value(const Tensor& given) {
  const Tensor p = cast(given, DType::Float64);
  return cast(normal_quantile(p - 0.5, log(minimum(p, 1 - p))), given.dtype());
}

Tensor ndtri_exp_value(const Tensor& given) {
  const Tensor y = cast(given, DType::Float64);
  return cast(normal_quantile(exp(y) - 0.5, minimum(y, log(-expm1(y)))), given.dtype());
}

/// `y` moves to `harmless` where it does not count, so that no derivative meets an infinity there.
Tensor times_logarithm(const Tensor& x, const Tensor& y, Tensor (*logarithm)(const Tensor&),
                       double harmless) {
  const Tensor is_absent = (x == 0) & !isnan(y) & !isfinite(logarithm(y));
  return x * logarithm(where(is_absent, harmless, y)) + 0;
}

}  // namespace

Tensor betaln(const Operand& a, const Operand& b) {
  return in_double_precision({a, b}, "betaln", [](const Tensors& x) {
    const Tensor small = minimum(x[0], x[1]);
    const Tensor large = maximum(x[0], x[1]);
    // The logarithms of two large gammas would cancel, so Stirling's series gives their difference.
    constexpr double stirling_start = 100;
    const Tensor is_far = (large >= stirling_start) & (small > 0);
    const Tensor z = where(is_far, large, stirling_start);
    const Tensor step = where(is_far, small, 1);
    const auto correction = [](const Tensor& at) {
      return polynomial(1 / (at * at), {1.0 / 12, -1.0 / 360, 1.0 / 1260}) / at;
    };
    const Tensor far = step - (z - 0.5) * log1p(step / z) - step * log(z + step) + correction(z) -
                       correction(z + step);
    return gammaln(small) + where(is_far, far, gammaln(large) - gammaln(large + small));
  });
}

Tensor multigammaln(const Tensor& x, int64_t dimensions) {
  if (dimensions < 1)
    fail<ArgumentError>("multigammaln: there cannot be {} dimensions", dimensions);
  return in_double_precision({x}, "multigammaln", [&](const Tensors& wide) {
    const Tensor halves = cast(positions({dimensions}, 0), DType::Float64) * 0.5;
    const auto size = static_cast<double>(dimensions);
    return sum(gammaln(expand_dims(wide[0], -1) - halves), -1) +
           size * (size - 1) / 4 * std::log(std::numbers::pi);
  });
}

Tensor ndtr(const Tensor& x) {
  return in_double_precision(
      {x}, "ndtr", [](const Tensors& wide) { return erfc(wide[0] * -root_of_half) * 0.5; });
}

Tensor log_ndtr(const Tensor& x) {
  return with_slope("log_ndtr", x, log_ndtr_value, [](const Tensor& wide, const Tensor& result) {
    // Mills' ratio overflows on the right, where the density itself serves.
    const Tensor right = maximum(wide, 0);
    const Tensor density = exp(right * right * -0.5 - where(wide > 0, result, 0));
    return where(wide > 0, density / (2 * root_of_half_pi),
                 1 / mills_ratio(where(wide > 0, 0, wide)));
  });
}

Tensor ndtri(const Tensor& x) {
  return with_slope("ndtri", x, ndtri_value, [](const Tensor& /*wide*/, const Tensor& result) {
    return exp(result * result * 0.5) * (2 * root_of_half_pi);
  });
}

Tensor ndtri_exp(const Tensor& x) {
  return with_slope(
      "ndtri_exp", x, ndtri_exp_value,
      [](const Tensor& /*wide*/, const Tensor& result) { return mills_ratio(result); });
}

Tensor xlogy(const Operand& x, const Operand& y) {
  return in_double_precision({x, y}, "xlogy", [](const Tensors& wide) {
    return times_logarithm(wide[0], wide[1], log, 1);
  });
}

Tensor xlog1py(const Operand& x, const Operand& y) {
  return in_double_precision({x, y}, "xlog1py", [](const Tensors& wide) {
    return times_logarithm(wide[0], wide[1], log1p, 0);
  });
}

Tensor entr(const Tensor& x) { return where(x < 0, -infinity, 0 - xlogy(x, x)); }

Tensor logit(const Tensor& x) {
  return in_double_precision({x}, "logit", [](const Tensors& wide) {
    // Near one half, the logarithm of a ratio near 1 would lose digits.
    const Tensor is_central = abs(wide[0] - 0.5) < 0.25;
    const Tensor near = where(is_central, wide[0], 0.5);
    return where(is_central, atanh(near * 2 - 1) * 2, log(wide[0]) - log1p(-wide[0]));
  });
}

}  // namespace plait::special
