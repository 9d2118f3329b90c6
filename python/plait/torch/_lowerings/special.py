"""The gamma and Bessel families, from their series in float64."""

import math
from collections.abc import Callable, Sequence

import numpy as np

import plait as pl
from plait import Tensor

from .table import Call, RefusalError, lowers

# The Bernoulli numbers B2, B4 and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
# The gamma family's series are exact to float64 from here on, and a recurrence gets there.
_SHIFT = 12
_HIGHEST_POLYGAMMA = 8
# Where the Bessel functions change from their power series to their asymptotic ones.
_BESSEL_BOUNDARY = 20

Special = Callable[[Tensor], Tensor]


def _special(names: str) -> Callable[[Special], Special]:
    def add(function: Special) -> Special:
        lowers(names)(lambda _, x: function(pl.astype(x, "float64")))
        return function

    return add


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    total = pl.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _angle(x: Tensor) -> Tensor:
    """Pi times `x`, less whole half turns."""
    return (x - pl.round(x)) * math.pi


@_special("lgamma")
def log_gamma(x: Tensor) -> Tensor:
    y = pl.where(x < 0.5, 1 - x, x)
    is_small = y < _SHIFT
    z = pl.where(is_small, y + _SHIFT, y)
    terms = [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)]
    stirling = (z - 0.5) * pl.log(z) - z + math.log(2 * math.pi) / 2
    rising = math.prod((y + k for k in range(1, _SHIFT)), start=y)
    direct = stirling + _polynomial(1 / (z * z), terms) / z - pl.where(is_small, pl.log(rising), 0)
    reflected = math.log(math.pi) - pl.log(pl.abs(pl.sin(_angle(x)))) - direct
    result = pl.where((x == 1) | (x == 2), 0, pl.where(x < 0.5, reflected, direct))
    return pl.where(pl.isinf(x), math.inf, result)


@_special("digamma")
def digamma(x: Tensor) -> Tensor:
    y = pl.where(x < 0, 1 - x, x)
    z = y + _SHIFT
    terms = [0, *(b / (2 * k + 2) for k, b in enumerate(_BERNOULLI))]
    direct = pl.log(z) - 0.5 / z - _polynomial(1 / (z * z), terms) - 1 / y
    direct = direct - sum(1 / (y + k) for k in range(1, _SHIFT))
    reflected = pl.where(x == pl.round(x), math.nan, direct - math.pi / pl.tan(_angle(x)))
    return pl.where(x < 0, reflected, direct)


@lowers("polygamma")
def polygamma(_: Call, order: int, x: Tensor) -> Tensor:
    x = pl.astype(x, "float64")
    if order == 0:
        return digamma(x)
    if order > _HIGHEST_POLYGAMMA:
        raise RefusalError(f"its order is above {_HIGHEST_POLYGAMMA}")
    y = pl.where(x < 0, 1 - x, x)
    z, factorial = y + 2 * _SHIFT, math.factorial
    terms = [
        b * factorial(2 * k + 1 + order) / factorial(2 * k + 2) for k, b in enumerate(_BERNOULLI)
    ]
    tail = _polynomial(1 / (z * z), [factorial(order - 1), *terms]) + factorial(order) / 2 / z
    inverse_powers = (math.prod([1 / (y + k)] * (order + 1)) for k in range(2 * _SHIFT))
    size = tail / pl.pow(z, order) + factorial(order) * sum(inverse_powers)
    # Each derivative of the cotangent is a polynomial in it.
    derivative = np.polynomial.Polynomial([0, 1])
    for _step in range(order):
        derivative = derivative.deriv() * np.polynomial.Polynomial([-1, 0, -1])
    poles = math.pi ** (order + 1) * _polynomial(
        1 / pl.tan(_angle(x)), np.real(derivative.coef).tolist()
    )
    sign = 1 if order % 2 else -1
    reflected = pl.where(x == pl.round(x), sign * math.inf, -size - poles)
    return pl.where(x < 0, reflected, sign * size)


def _scaled_bessel(x: Tensor, order: int) -> Tensor:
    """The modified function of the first kind, of order 0 or 1, times exp(-|x|)."""
    size = pl.abs(x)
    series = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(38)]
    near = _polynomial(x * x / 4, series) * pl.exp(-size)
    asymptotic = [1.0]
    for k in range(1, 24):
        asymptotic.append(asymptotic[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    far = _polynomial(1 / size, asymptotic) * pl.rsqrt(2 * math.pi * size)
    if order == 1:
        near, far = near * x / 2, pl.copysign(far, x)
    return pl.where(size < _BESSEL_BOUNDARY, near, far)


_special("special_i0e")(lambda x: _scaled_bessel(x, 0))
_special("special_i1e")(lambda x: _scaled_bessel(x, 1))
_special("i0 special_modified_bessel_i0")(lambda x: _scaled_bessel(x, 0) * pl.exp(pl.abs(x)))
_special("special_i1 special_modified_bessel_i1")(
    lambda x: _scaled_bessel(x, 1) * pl.exp(pl.abs(x))
)


@_special("special_spherical_bessel_j0")
def spherical_bessel(x: Tensor) -> Tensor:
    return pl.where(x == 0, 1, pl.where(pl.isinf(x), 0, pl.sin(x) / x))


@_special("special_erfcx")
def scaled_erfc(x: Tensor) -> Tensor:
    terms = [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(8)]
    far = _polynomial(0.5 / (x * x), terms) / (x * math.sqrt(math.pi))
    return pl.where(x < 25, pl.exp(x * x) * pl.erfc(x), far)
