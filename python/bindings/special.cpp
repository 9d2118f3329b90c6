#include "plait/special.h"

#include "binding.h"

namespace plait::python {

void bind_special(nb::module_& module) {
  using namespace special;
  nb::module_ functions = module.def_submodule(
      "special", "Special functions of real numbers, with the names of `torch.special`.");
  functions.def("gammaln", gammaln, "x"_a,
                "The logarithm of the absolute value of the gamma function.");
  functions.def("lgamma", gammaln, "x"_a, "The same as `gammaln`.");
  functions.def("betaln", betaln, "a"_a, "b"_a,
                "The logarithm of the beta function's absolute value.");
  functions.def("multigammaln", multigammaln, "x"_a, "d"_a,
                "The logarithm of the gamma function of `d` variables.");
  functions.def("ndtr", ndtr, "x"_a, "The standard normal distribution function.");
  functions.def("log_ndtr", log_ndtr, "x"_a, "log(ndtr(x)), which does not underflow.");
  functions.def("ndtri", ndtri, "x"_a, "The inverse of `ndtr`.");
  functions.def("ndtri_exp", ndtri_exp, "x"_a, "The inverse of `log_ndtr`.");
  functions.def("xlogy", xlogy, "x"_a, "y"_a,
                "x * log(y), which is 0 where x is, unless y is NaN.");
  functions.def("xlog1py", xlog1py, "x"_a, "y"_a, "As `xlogy`, for log1p(y).");
  functions.def("entr", entr, "x"_a, "-xlogy(x, x), or minus infinity for a negative x.");
  functions.def("logit", logit, "x"_a, "The inverse of `sigmoid`.");
  functions.def("digamma", digamma, "x"_a, "The derivative of `gammaln`.");
  functions.def("i0", i0, "x"_a, "The modified Bessel function of the first kind, of order 0.");
  functions.def("i1", i1, "x"_a, "The modified Bessel function of the first kind, of order 1.");
  functions.def("i0e", i0e, "x"_a, "i0(x) * exp(-abs(x)), which does not overflow.");
  functions.def("i1e", i1e, "x"_a, "i1(x) * exp(-abs(x)), which does not overflow.");
  functions.def("bessel_j0", bessel_j0, "x"_a,
                "The Bessel function of the first kind, of order 0.");
  functions.def("bessel_j1", bessel_j1, "x"_a,
                "The Bessel function of the first kind, of order 1.");
  functions.def("bessel_y0", bessel_y0, "x"_a,
                "The Bessel function of the second kind, of order 0.");
  functions.def("bessel_y1", bessel_y1, "x"_a,
                "The Bessel function of the second kind, of order 1.");
  functions.def("modified_bessel_k0", modified_bessel_k0, "x"_a,
                "The modified Bessel function of the second kind, of order 0.");
  functions.def("modified_bessel_k1", modified_bessel_k1, "x"_a,
                "The modified Bessel function of the second kind, of order 1.");
  functions.def("scaled_modified_bessel_k0", scaled_modified_bessel_k0, "x"_a,
                "modified_bessel_k0(x) * exp(x), which does not underflow.");
  functions.def("scaled_modified_bessel_k1", scaled_modified_bessel_k1, "x"_a,
                "modified_bessel_k1(x) * exp(x), which does not underflow.");
  functions.def("zeta", zeta, "s"_a, "q"_a,
                "The sum of (q + k) ** -s over all k from 0, for an s above 1.");
  functions.def("gammainc", gammainc, "a"_a, "x"_a,
                "The regularised lower incomplete gamma function.");
  functions.def("gammaincc", gammaincc, "a"_a, "x"_a,
                "1 - gammainc(a, x), which keeps its digits near 0.");
  functions.def("spherical_bessel_j0", spherical_bessel_j0, "x"_a, "sin(x) / x, which is 1 at 0.");
  functions.def("erfcx", erfcx, "x"_a, "exp(x * x) * erfc(x), which does not underflow.");
  functions.def("polygamma", polygamma, "n"_a, "x"_a,
                "Derivative number `n` of `digamma`, for `n` from 0 to 8.");

  const auto family = [&](const char* name, decltype(&legendre_polynomial_p) function,
                          const char* doc) { functions.def(name, function, "x"_a, "n"_a, doc); };
  family("chebyshev_polynomial_t", chebyshev_polynomial_t,
         "Chebyshev's polynomial of the first kind, of degree `n`.");
  family("chebyshev_polynomial_u", chebyshev_polynomial_u,
         "Chebyshev's polynomial of the second kind, of degree `n`.");
  family("chebyshev_polynomial_v", chebyshev_polynomial_v,
         "Chebyshev's polynomial of the third kind, of degree `n`.");
  family("chebyshev_polynomial_w", chebyshev_polynomial_w,
         "Chebyshev's polynomial of the fourth kind, of degree `n`.");
  family("hermite_polynomial_h", hermite_polynomial_h,
         "The physicists' Hermite polynomial, of degree `n`.");
  family("hermite_polynomial_he", hermite_polynomial_he,
         "The probabilists' Hermite polynomial, of degree `n`.");
  family("laguerre_polynomial_l", laguerre_polynomial_l, "Laguerre's polynomial, of degree `n`.");
  family("legendre_polynomial_p", legendre_polynomial_p, "Legendre's polynomial, of degree `n`.");
}

}  // namespace plait::python
