import numpy as np

import plait as pl

from . import ANYTHING, Case, Drawn

COUNTABLE = ("int32", *(name for name in ANYTHING if name != "int32"))


def descending_order(x):
    """Sorts stably, so equal elements keep their order."""
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], stable=True)[..., ::-1]


def top_three(x):
    order = descending_order(x)[:, :3]
    return np.take_along_axis(x, order, -1), order


def unique_all(x):
    values, indices, inverse, counts = np.unique(x, True, True, True)
    return values, indices, inverse, counts


def distinct(name, members):
    return Case(
        f"{name}(x)",
        lambda x: tuple(getattr(pl, name)(x)),
        lambda x: tuple(unique_all(x)[member] for member in members),
        dtypes=COUNTABLE,
    )


CASES = [
    Case(
        "sort(x, axis=axis)",
        lambda x: (pl.sort(x), pl.sort(x, axis=0, descending=True)),
        lambda x: (np.sort(x), np.sort(x, 0)[::-1]),
        dtypes=ANYTHING,
    ),
    Case(
        "argsort(x, axis=axis)",
        lambda x: (pl.argsort(x, axis=0), pl.argsort(x, descending=True)),
        lambda x: (np.argsort(x, 0, stable=True), descending_order(x)),
        dtypes=ANYTHING,
        gradient=False,
    ),
    Case("top_k(x, k)", lambda x: pl.top_k(x, 3), top_three, dtypes=ANYTHING),
    Case(
        "searchsorted(x1, x2, side=side)",
        lambda x, y: tuple(pl.searchsorted(pl.sort(x), y, side=side) for side in ("left", "right")),
        lambda x, y: ((x < y[..., None]).sum(-1), (x <= y[..., None]).sum(-1)),
        (Drawn((11,)), Drawn()),
        COUNTABLE,
        gradient=False,
    ),
    Case(
        "isin(x1, x2)",
        pl.isin,
        lambda x, y: (x[..., None] == y.ravel()).any(-1),
        (Drawn(), Drawn((2, 2))),
        COUNTABLE,
        gradient=False,
    ),
    Case("unique_values(x)", pl.unique_values, np.unique, dtypes=COUNTABLE),
    distinct("unique_counts", (0, 3)),
    distinct("unique_inverse", (0, 2)),
    distinct("unique_all", (0, 1, 2, 3)),
]
