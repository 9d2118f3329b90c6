import numpy as np
from scipy import special

import plait as pl

from . import Case, Drawn

# These keep away from the poles, on the side of the series and on that of the reflection.
GAMMA_RANGES = (Drawn(low=0.2, high=30), Drawn((17,), -2.8, -2.2))
BESSEL_RANGES = (Drawn(low=-8, high=8), Drawn((17,), 15, 30))
POSITIVE_RANGES = (Drawn(low=0.3, high=6), Drawn((17,), 15, 30))


def function(name, oracle, ranges, *leading):
    """Each range has a result of its own, so that large values do not hide small ones' errors."""
    return Case(
        f"special.{name}({', '.join([*map(str, leading), 'x'])})",
        lambda *each: [getattr(pl.special, name)(*leading, x) for x in each],
        lambda *each: [oracle(*leading, x) for x in each],
        ranges,
    )


def polynomials(name, oracle):
    return Case(
        f"special.{name}(x, 4)",
        lambda x: getattr(pl.special, name)(x, 4),
        lambda x: oracle(4, x),
        (Drawn(low=-0.9, high=0.9),),
    )


def polygamma(n, x):
    """SciPy's is for positive arguments, to which three steps of the recurrence lead."""
    steps = sum((x + k) ** -(n + 1.0) for k in range(3))
    return special.polygamma(n, x + 3) - (-1) ** n * special.factorial(n) * steps


def chebyshev_v(n, x):
    return special.eval_chebyu(n, x) - special.eval_chebyu(n - 1, x)


def chebyshev_w(n, x):
    return special.eval_chebyu(n, x) + special.eval_chebyu(n - 1, x)


CASES = [
    function("gammaln", special.gammaln, GAMMA_RANGES),
    function("digamma", special.digamma, GAMMA_RANGES),
    function("polygamma", polygamma, GAMMA_RANGES, 2),
    function("ndtr", special.ndtr, (Drawn(), Drawn((17,), -9, -3))),
    function("log_ndtr", special.log_ndtr, (Drawn(), Drawn((17,), -60, -3))),
    function("ndtri", special.ndtri, (Drawn(low=0.02, high=0.98),)),
    function("ndtri_exp", special.ndtri_exp, (Drawn(low=-3, high=-0.05), Drawn((17,), -900, -3))),
    function("logit", special.logit, (Drawn(low=0.02, high=0.98),)),
    function("entr", special.entr, (Drawn(low=0.05),)),
    *[
        Case(
            f"special.{name}(x, y)",
            getattr(pl.special, name),
            getattr(special, name),
            (Drawn(low=0.1), Drawn((17,), 0.1, 300)),
        )
        for name in ("xlogy", "xlog1py", "betaln")
    ],
    Case(
        "special.multigammaln(x, d)",
        lambda x: pl.special.multigammaln(x, 3),
        lambda x: special.multigammaln(x, 3),
        (Drawn(low=1.2),),
    ),
    function("i0", special.i0, BESSEL_RANGES),
    function("i1", special.i1, BESSEL_RANGES),
    function("i0e", special.i0e, BESSEL_RANGES),
    function("i1e", special.i1e, BESSEL_RANGES),
    function("bessel_j0", special.j0, BESSEL_RANGES),
    function("bessel_j1", special.j1, BESSEL_RANGES),
    function("bessel_y0", special.y0, POSITIVE_RANGES),
    function("bessel_y1", special.y1, POSITIVE_RANGES),
    function("modified_bessel_k0", special.k0, POSITIVE_RANGES[:1]),
    function("modified_bessel_k1", special.k1, POSITIVE_RANGES[:1]),
    function("scaled_modified_bessel_k0", special.k0e, POSITIVE_RANGES),
    function("scaled_modified_bessel_k1", special.k1e, POSITIVE_RANGES),
    function("gammainc", special.gammainc, POSITIVE_RANGES[:1], 2.5),
    function("gammaincc", special.gammaincc, POSITIVE_RANGES[:1], 2.5),
    Case(
        "special.zeta(s, q)",
        pl.special.zeta,
        special.zeta,
        (Drawn(low=1.5, high=4), Drawn((17,), 0.7, 20)),
    ),
    function("spherical_bessel_j0", lambda x: np.sinc(x / np.pi), BESSEL_RANGES),
    function("erfcx", special.erfcx, (Drawn(low=-2), Drawn((17,), 20, 40))),
    polynomials("chebyshev_polynomial_t", special.eval_chebyt),
    polynomials("chebyshev_polynomial_u", special.eval_chebyu),
    polynomials("chebyshev_polynomial_v", chebyshev_v),
    polynomials("chebyshev_polynomial_w", chebyshev_w),
    polynomials("hermite_polynomial_h", special.eval_hermite),
    polynomials("hermite_polynomial_he", special.eval_hermitenorm),
    polynomials("laguerre_polynomial_l", special.eval_laguerre),
    polynomials("legendre_polynomial_p", special.eval_legendre),
]
