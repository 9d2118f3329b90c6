"""Orthogonal polynomials, by their recurrences, to a degree that each element has of its own."""

from collections.abc import Callable
from typing import Any

import plait as pl
from plait import Tensor

from .table import Call, as_type, lowers

# From x, a degree k, and the polynomials of degrees k - 1 and k, that of degree k + 1.
Recurrence = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
State = tuple[Tensor, Tensor, Tensor]


def _family(
    name: str,
    first: Callable[[Tensor], Tensor],
    recurrence: Recurrence,
    *,
    is_shifted: bool = False,
) -> None:
    @lowers(f"special_{name}")
    def lowering(_: Call, given: Any, degrees: Any) -> Tensor:
        x, degree = pl.broadcast_arrays(as_type(given, "float64"), as_type(degrees, "int64"))
        x = 2 * x - 1 if is_shifted else x
        highest = pl.max(degree)

        def step(state: State) -> State:
            k, before, now = state
            # A polynomial that has overflowed keeps its infinity.
            goes_on = (k < degree) & ~pl.isinf(now)
            return k + 1, now, pl.where(goes_on, recurrence(x, k, before, now), now)

        start = pl.ones((), dtype="float64"), pl.ones_like(x), first(x)
        last = pl.while_loop(lambda state: state[0] < highest, step, start)[2]
        return pl.where(degree < 0, 0, pl.where(degree == 0, 1, last))


def _chebyshev(x: Tensor, _: Tensor, before: Tensor, now: Tensor) -> Tensor:
    return 2 * x * now - before


_CHEBYSHEV_KINDS: dict[str, Callable[[Tensor], Tensor]] = {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}
for _kind, _first in _CHEBYSHEV_KINDS.items():
    _family(f"chebyshev_polynomial_{_kind}", _first, _chebyshev)
    _family(f"shifted_chebyshev_polynomial_{_kind}", _first, _chebyshev, is_shifted=True)
_family("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * (x * q - k * p))
_family("hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * q - k * p)
_family(
    "laguerre_polynomial_l",
    lambda x: 1 - x,
    lambda x, k, p, q: ((2 * k + 1 - x) * q - k * p) / (k + 1),
)
_family(
    "legendre_polynomial_p", lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1)
)
