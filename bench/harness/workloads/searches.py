"""Sorting and searching a long vector on one thread, in Plait and in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import Workload

LENGTH, BEST = 5_000_000, 10


def _top_k(xp: Any, x: Any) -> Any:
    if xp is not np:
        return xp.top_k(x, BEST)[0]
    return np.sort(np.partition(x, -BEST)[-BEST:])[::-1]


# Each takes the library and a vector of normal floats.
SEARCHES: dict[str, Callable[[Any, Any], Any]] = {
    "sort": lambda xp, x: xp.sort(x),
    "argsort": lambda xp, x: xp.take(x, xp.argsort(x, stable=False)),
    "top_k": _top_k,
    "argmax": lambda xp, x: xp.argmax(x),
    "unique": lambda xp, x: np.unique(x) if xp is np else xp.unique_values(x),
    "nonzero": lambda xp, x: xp.nonzero(x > 0)[0],
}


def _vector() -> Any:
    return np.random.default_rng(0).standard_normal(LENGTH, np.float32)


def on_numpy(name: str) -> Workload:
    x = _vector()
    return Workload(lambda: SEARCHES[name](np, x))


def on_plait(name: str) -> Workload:
    import plait as pl

    x, function = pl.asarray(_vector()), pl.jit(lambda x: SEARCHES[name](pl, x), threads=1)
    return Workload(lambda: np.asarray(function(x)))
