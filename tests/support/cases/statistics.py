import numpy as np

import plait as pl

from . import FLOATS, Case, Drawn

NUMBERS = np.array([2, 0, 2, 5, 1])
EDGES = np.float32([-2, -0.5, 0, 2.5])


def segment_sum(x):
    sums = np.zeros((7, *x.shape[1:]), x.dtype)
    np.add.at(sums, NUMBERS, x)
    return sums


CASES = [
    Case(
        "isclose(x, y, rtol, atol)",
        lambda x, y: (pl.isclose(x, y, 0.25, 0.5), pl.allclose(x, x), pl.allclose(x, y)),
        lambda x, y: (np.isclose(x, y, 0.25, 0.5), np.True_, np.False_),
        (Drawn(), Drawn((17,))),
    ),
    Case(
        "median(x, axis=axis)",
        lambda x: (pl.median(x), pl.median(x, axis=0, keepdims=True)),
        lambda x: (np.median(x), np.median(x, axis=0, keepdims=True)),
        (Drawn((4, 5)),),
    ),
    Case(
        "quantile(x, q, axis=axis)",
        lambda x: pl.quantile(x, [0, 0.3, 1], axis=(2, 0)),
        lambda x: np.quantile(x, [0, 0.3, 1], axis=(2, 0)),
        (Drawn((2, 3, 4)),),
    ),
    Case(
        "segment_sum(x, numbers, size)",
        lambda x: pl.segment_sum(x, NUMBERS, 7),
        segment_sum,
        (Drawn((5, 3)),),
    ),
    Case(
        "bincount(x, weights)",
        lambda x, weights: (pl.bincount(x), pl.bincount(x, weights, 8)),
        lambda x, weights: (np.bincount(x), np.bincount(x, weights, 8)),
        (NUMBERS, Drawn((5,))),
    ),
    Case(
        "histogram(x, bins)",
        lambda x: (*pl.histogram(x, 4, (-2, 2)), pl.histogram(x, EDGES)[0], pl.histogram(x, 3)[0]),
        lambda x: (*np.histogram(x, 4, (-2, 2)), np.histogram(x, EDGES)[0], np.histogram(x, 3)[0]),
        dtypes=("float32", "float64"),
        gradient=False,
    ),
    Case(
        "interp(x, xp, fp)",
        lambda x, y: pl.interp(x, pl.asarray(EDGES, dtype=x.dtype), y, right=7),
        lambda x, y: np.interp(x, EDGES, y, right=7),
        (Drawn(), Drawn((4,))),
        FLOATS,
    ),
    Case("dot(x, y)", pl.dot, np.dot, (Drawn((2, 3, 5)), Drawn((4, 5, 2)))),
]
