"""The special functions, which have the names of `torch.special` in Plait too."""

import plait as pl

from .elementwise import pointwise
from .table import as_type, lowers

_SAME_NAMES = """i0e i1e spherical_bessel_j0 erfcx ndtri zeta
    bessel_j0 bessel_j1 bessel_y0 bessel_y1
    modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1"""

pointwise("igamma")(pl.special.gammainc)
pointwise("igammac")(pl.special.gammaincc)
pointwise("lgamma")(pl.special.gammaln)
pointwise("digamma")(pl.special.digamma)
pointwise("polygamma")(pl.special.polygamma)
pointwise("i0 special_modified_bessel_i0")(pl.special.i0)
pointwise("special_i1 special_modified_bessel_i1")(pl.special.i1)
for _name in _SAME_NAMES.split():
    pointwise(f"special_{_name}")(getattr(pl.special, _name))


def _polynomials(name: str) -> None:
    family = getattr(pl.special, name)
    lowers(f"special_{name}")(lambda _, x, n: family(as_type(x, "float64"), as_type(n, "int64")))
    if name.startswith("chebyshev"):
        lowers(f"special_shifted_{name}")(
            lambda _, x, n: family(2 * as_type(x, "float64") - 1, as_type(n, "int64"))
        )


for _name in dir(pl.special):
    if "_polynomial_" in _name:
        _polynomials(_name)
