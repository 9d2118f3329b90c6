#pragma once

#include <cstdint>

#include "plait/operand.h"

// Special functions of real numbers, with the names of `torch.special`. Each is computed in float64
// and then rounded to the type of `x`.

namespace plait::special {

/// The logarithm of the absolute value of the gamma function.
PLAIT_API Tensor gammaln(const Tensor& x);
/// The derivative of `gammaln`.
PLAIT_API Tensor digamma(const Tensor& x);
/// Derivative number `n` of `digamma`, for `n` from 0 to 8.
PLAIT_API Tensor polygamma(int64_t n, const Tensor& x);
/// Hurwitz's zeta function: the sum of (q + k)^-s over all k from 0, for an `s` above 1.
PLAIT_API Tensor zeta(const Operand& s, const Operand& q);
/// The regularised lower and upper incomplete gamma functions. They have no derivative for `a`.
PLAIT_API Tensor gammainc(const Operand& a, const Operand& x);
PLAIT_API Tensor gammaincc(const Operand& a, const Operand& x);

/// The logarithm of the beta function's absolute value.
PLAIT_API Tensor betaln(const Operand& a, const Operand& b);
/// The logarithm of the gamma function of `dimensions` variables.
PLAIT_API Tensor multigammaln(const Tensor& x, int64_t dimensions);

/// The standard normal distribution function, and its logarithm, which does not underflow.
PLAIT_API Tensor ndtr(const Tensor& x);
PLAIT_API Tensor log_ndtr(const Tensor& x);
/// The inverses of those two.
PLAIT_API Tensor ndtri(const Tensor& x);
PLAIT_API Tensor ndtri_exp(const Tensor& x);

/// x * log(y) and x * log1p(y), which are 0 where `x` is, unless `y` is NaN.
PLAIT_API Tensor xlogy(const Operand& x, const Operand& y);
PLAIT_API Tensor xlog1py(const Operand& x, const Operand& y);
/// -xlogy(x, x), or minus infinity for a negative `x`.
PLAIT_API Tensor entr(const Tensor& x);
/// The inverse of `sigmoid`.
PLAIT_API Tensor logit(const Tensor& x);

/// The modified Bessel functions of the first kind, of orders 0 and 1.
PLAIT_API Tensor i0(const Tensor& x);
PLAIT_API Tensor i1(const Tensor& x);
/// `i0` and `i1` times exp(-abs(x)), which do not overflow.
PLAIT_API Tensor i0e(const Tensor& x);
PLAIT_API Tensor i1e(const Tensor& x);
/// The modified Bessel functions of the second kind, and those times exp(x).
PLAIT_API Tensor modified_bessel_k0(const Tensor& x);
PLAIT_API Tensor modified_bessel_k1(const Tensor& x);
PLAIT_API Tensor scaled_modified_bessel_k0(const Tensor& x);
PLAIT_API Tensor scaled_modified_bessel_k1(const Tensor& x);
/// The Bessel functions of the first and the second kind, of orders 0 and 1.
PLAIT_API Tensor bessel_j0(const Tensor& x);
PLAIT_API Tensor bessel_j1(const Tensor& x);
PLAIT_API Tensor bessel_y0(const Tensor& x);
PLAIT_API Tensor bessel_y1(const Tensor& x);
/// sin(x) / x, which is 1 at 0.
PLAIT_API Tensor spherical_bessel_j0(const Tensor& x);

/// exp(x * x) * erfc(x), which does not underflow.
PLAIT_API Tensor erfcx(const Tensor& x);

/// Orthogonal polynomials of degree `n`, which broadcasts with `x`. A negative degree gives 0.
/// Reverse mode needs `n` to be a plain number, since it bounds a loop.
PLAIT_API Tensor chebyshev_polynomial_t(const Tensor& x, const Operand& n);
PLAIT_API Tensor chebyshev_polynomial_u(const Tensor& x, const Operand& n);
PLAIT_API Tensor chebyshev_polynomial_v(const Tensor& x, const Operand& n);
PLAIT_API Tensor chebyshev_polynomial_w(const Tensor& x, const Operand& n);
PLAIT_API Tensor hermite_polynomial_h(const Tensor& x, const Operand& n);
PLAIT_API Tensor hermite_polynomial_he(const Tensor& x, const Operand& n);
PLAIT_API Tensor laguerre_polynomial_l(const Tensor& x, const Operand& n);
PLAIT_API Tensor legendre_polynomial_p(const Tensor& x, const Operand& n);

}  // namespace plait::special
