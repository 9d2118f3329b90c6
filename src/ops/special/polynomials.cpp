#include "ops/core/core.h"
#include "plait/control_flow.h"
#include "plait/special.h"

// Orthogonal polynomials, by their three-term recurrences.

namespace plait::special {

using namespace ops;

namespace {

/// The polynomials of degrees k - 1 and k at `x`.
struct LastTwo {
  Tensor x;
  Tensor k;
  Tensor before;
  Tensor now;
};

Tensor chebyshev_step(const LastTwo& p) { return p.x * 2 * p.now - p.before; }
Tensor probabilists_hermite_step(const LastTwo& p) { return p.x * p.now - p.k * p.before; }
Tensor physicists_hermite_step(const LastTwo& p) { return probabilists_hermite_step(p) * 2; }

Tensor laguerre_step(const LastTwo& p) {
  return ((p.k * 2 + 1 - p.x) * p.now - p.k * p.before) / (p.k + 1);
}

Tensor legendre_step(const LastTwo& p) {
  return ((p.k * 2 + 1) * p.x * p.now - p.k * p.before) / (p.k + 1);
}

/// The polynomial of degree 0 is 1, that of degree 1 is slope * x + intercept, and `step` gives
/// each further one.
struct PolynomialFamily {
  Tensor operator()(const Tensor& given, const Operand& n) const {
    const Tensor value = as_real_float(given, name);
    const Tensors both = broadcast_together({cast(value, DType::Float64), as_int64(n, name)}, name);
    const Tensor& x = both[0];
    const Tensor& degree = both[1];
    const auto is_unfinished = [&](const Tensors& state) { return any(state[0] < degree); };
    const auto advance_degree = [&](const Tensors& state) -> Tensors {
      const Tensor next = step({x, cast(state[0], DType::Float64), state[1], state[2]});
      // A polynomial that has overflowed keeps its infinity.
      return {state[0] + 1, state[2],
              where((state[0] < degree) & !isinf(state[2]), next, state[2])};
    };
    std::optional<int64_t> rounds;
    if (const std::optional<Expr> plain = plain_integer(n)) {
      rounds = std::max<int64_t>(specialize(*plain), 1) - 1;
    }
    const Tensors start{size_value(1), ones_like(x), x * slope + intercept};
    const Tensor last = while_loop(is_unfinished, advance_degree, start, rounds)[2];
    return cast(where(degree < 0, 0, where(degree == 0, 1, last)), value.dtype());
  }

  std::string_view name;
  double slope;
  double intercept;
  Tensor (*step)(const LastTwo&);
};

}  // namespace

Tensor chebyshev_polynomial_t(const Tensor& x, const Operand& n) {
  return PolynomialFamily{"chebyshev_polynomial_t", 1, 0, chebyshev_step}(x, n);
}

Tensor chebyshev_polynomial_u(const Tensor& x, const Operand& n) {
  return PolynomialFamily{"chebyshev_polynomial_u", 2, 0, chebyshev_step}(x, n);
}

Tensor chebyshev_polynomial_v(const Tensor& x, const Operand& n) {
  return PolynomialFamily{"chebyshev_polynomial_v", 2, -1, chebyshev_step}(x, n);
}

Tensor chebyshev_polynomial_w(const Tensor& x, const Operand& n) {
  return PolynomialFamily{"chebyshev_polynomial_w", 2, 1, chebyshev_step}(x, n);
}

Tensor hermite_polynomial_h(const Tensor& x, const Operand& n) {
  return PolynomialFamily{"hermite_polynomial_h", 2, 0, physicists_hermite_step}(x, n);
}

Tensor hermite_polynomial_he(const Tensor& x, const Operand& n) {
  return PolynomialFamily{"hermite_polynomial_he", 1, 0, probabilists_hermite_step}(x, n);
}

Tensor laguerre_polynomial_l(const Tensor& x, const Operand& n) {
  return PolynomialFamily{"laguerre_polynomial_l", -1, 1, laguerre_step}(x, n);
}

Tensor legendre_polynomial_p(const Tensor& x, const Operand& n) {
  return PolynomialFamily{"legendre_polynomial_p", 1, 0, legendre_step}(x, n);
}

}  // namespace plait::special
