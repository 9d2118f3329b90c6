import numpy as np
import scipy.special

import plait as pl

from . import ANYTHING, BOOL, INEXACT, NUMBERS, REALS, Case, Drawn

BOX = Drawn((3, 4, 17))
NEAR_ONE = Drawn((3, 2, 5), 0.6, 1.4)
SPARSE = Drawn((17, 2, 2), 0, 2)
TRUTHS = ("bool", *(name for name in ANYTHING if name != "bool"))


def reducing(name, oracle, dtypes, argument=BOX, covers="", gradient=True, **options):
    """Makes a case that reduces over all axes, over the last, and over two that are kept."""
    choices = [{}, {"axis": -1}, {"axis": (0, 2), "keepdims": True}]
    listed = "".join(f", {key}={value}" for key, value in options.items())
    return Case(
        f"{name}(x, axis=axis{listed})",
        lambda x: tuple(getattr(pl, name)(x, **choice, **options) for choice in choices),
        lambda x: tuple(oracle(x, **choice, **options) for choice in choices),
        (argument,),
        dtypes,
        covers,
        gradient,
    )


def searching(name):
    choices = [{}, {"axis": -1}, {"axis": 1, "keepdims": True}]
    return Case(
        f"{name}(x, axis=axis)",
        lambda x: tuple(getattr(pl, name)(x, **choice) for choice in choices),
        lambda x: tuple(getattr(np, name)(x, **choice) for choice in choices),
        (BOX,),
        REALS + BOOL,
        covers=name,
        gradient=False,
    )


def running(name, argument, covers=""):
    choices = [{"axis": -1}, {"axis": 0, "include_initial": True}]
    return Case(
        f"{name}(x, axis=axis)",
        lambda x: tuple(getattr(pl, name)(x, **choice) for choice in choices),
        lambda x: tuple(getattr(np, name)(x, **choice) for choice in choices),
        (argument,),
        NUMBERS + BOOL,
        covers,
    )


CASES = [
    reducing("sum", np.sum, NUMBERS + BOOL, covers="sum reduce_sum"),
    reducing("prod", np.prod, NUMBERS + BOOL, NEAR_ONE, covers="prod"),
    reducing("max", np.max, REALS + BOOL, covers="max amax"),
    reducing("min", np.min, REALS + BOOL, covers="min amin"),
    searching("argmax"),
    searching("argmin"),
    reducing("any", np.any, TRUTHS, SPARSE, gradient=False),
    reducing("all", np.all, TRUTHS, SPARSE, gradient=False),
    reducing("count_nonzero", np.count_nonzero, TRUTHS, SPARSE, gradient=False),
    reducing("mean", np.mean, INEXACT, covers="mean"),
    reducing("var", np.var, INEXACT, covers="variance"),
    reducing("std", np.std, INEXACT, correction=1),
    reducing("logsumexp", scipy.special.logsumexp, INEXACT),
    *(reducing("vector_norm", np.linalg.vector_norm, INEXACT, ord=p) for p in (2, 1, 3, np.inf)),
    running("cumulative_sum", BOX, covers="cumsum"),
    running("cumulative_prod", NEAR_ONE),
    Case(
        "diff(x, n=n, prepend=first)",
        lambda x, first: pl.diff(x, n=2, prepend=first),
        lambda x, first: np.diff(x, 2, prepend=first),
        (Drawn(low=-1, high=2), Drawn((), -1, 2)),
        NUMBERS + BOOL,
    ),
]
