"""Whole programs: arguments, state, control flow and operators that users define."""

import math

import numpy as np

import plait as pl

from . import ANYTHING, FLOATS, INEXACT, NUMBERS, REALS, Case, Drawn

VECTOR = Drawn((17,))
CHOICE = Drawn((), dtype="bool")

gaussian = pl.register_scalar_function(
    "gaussian", lambda x: math.exp(-x * x), partials=lambda x: -2 * x * gaussian(x)
)
gemm = pl.register_function(
    "gemm of the table",
    lambda a, b, alpha: (alpha * (a @ b)).astype(a.dtype),
    shape_rule=lambda a, b, alpha: [(a.dtype, (a.shape[0], b.shape[1]))],
    backward=lambda inputs, results, cotangents, alpha: (
        gemm(cotangents[0], inputs[1].T, alpha=alpha),
        gemm(inputs[0].T, cotangents[0], alpha=alpha),
    ),
)
swapped = pl.jit(lambda pair: [pair[1], pair[0]])
named = pl.jit(lambda inputs: {"first": inputs["x"], "second": inputs["y"][0]})


def updated(x, y):
    state = pl.asarray(x)
    pl.jit(lambda: state.__setitem__(..., y))()
    return state


def distances(a, b):
    k = pl.reduce_axis(a.shape[1])
    return pl.compute(
        (a.shape[0], b.shape[0]), lambda i, j: pl.sum(pl.abs(a[i, k] - b[j, k]), axis=k)
    )


def cubed(x):
    def body(state):
        return state[0] + 1, state[1] * x

    return pl.while_loop(lambda state: state[0] < 2, body, (0, x), max_iterations=4)[1]


def diagonal_sums(x):
    return np.array([np.trace(x[::-1], offset) for offset in range(1 - len(x), x.shape[1])])


CASES = [
    Case(
        "asarray(x)",
        pl.asarray,
        np.asarray,
        dtypes=ANYTHING,
        covers="assign assign_value builtin.constant",
    ),
    Case(
        "jit(f)([x, y])",
        lambda x, y: swapped([x, y]),
        lambda x, y: [y, x],
        (Drawn(), VECTOR),
        ANYTHING,
        "builtin.combine builtin.split builtin.slice",
    ),
    Case(
        'jit(f)({"x": x})["y"]',
        lambda x, y: tuple(named({"y": y, "x": x}).values()),
        lambda x, y: (x, y[0]),
        (VECTOR, Drawn()),
        ANYTHING,
        "feed fetch data builtin.shadow_output",
    ),
    Case(
        "state[...] = x inside jit",
        updated,
        lambda x, y: y,
        (Drawn(), Drawn()),
        ANYTHING,
        "builtin.parameter builtin.set_parameter",
    ),
    Case(
        "cond(condition, if_true, if_false, *operands)",
        lambda choice, x: pl.cond(choice, lambda x: x * x, lambda x: x + x, x),
        lambda choice, x: x * x if choice else x + x,
        (CHOICE, Drawn()),
        NUMBERS,
        "if cf.yield",
    ),
    Case(
        "while_loop(condition, body, initial)",
        cubed,
        lambda x: x * x * x,
        dtypes=NUMBERS,
        covers="while",
    ),
    Case(
        "compute(shape, element)",
        distances,
        lambda a, b: np.abs(a[:, None] - b).sum(2),
        (Drawn((3, 17)), Drawn((5, 17))),
        (*FLOATS, "int32", "int64"),
        "Compute",
    ),
    Case(
        "jit(f)(x) inside compute or jit",
        lambda x: pl.compute(x.shape[0], lambda i: swapped([x[i, 0], x[i, 1]])[0]),
        lambda x: x[:, 1],
        dtypes=ANYTHING,
        covers="CallLowered",
    ),
    Case(
        "register_scalar_function(name, f)(x)",
        gaussian,
        lambda x: np.exp(-x * x),
        covers="CallExtern_value",
    ),
    Case(
        "register_function(name, f, shape_rule)(x, y, **attributes)",
        lambda a, b: gemm(a, b, alpha=2),
        lambda a, b: 2 * a @ b,
        (Drawn((3, 17)), Drawn((17, 2))),
        (*FLOATS, "int32"),
        "CallExtern_outputs",
    ),
    Case(
        "reindex(x, shape, index_map)",
        lambda x: pl.reindex(x, (x.shape[0], 3), lambda i, k: i + k - 1),
        lambda x: np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), 3),
        (VECTOR,),
        NUMBERS,
        "reindex",
    ),
    Case(
        "reindex_reduce(x, shape, index_map)",
        lambda x: pl.reindex_reduce(x, x.shape[0] + x.shape[1] - 1, lambda i, j: i + j),
        diagonal_sums,
        dtypes=NUMBERS,
        covers="reindex_reduce",
    ),
    Case(
        'reindex_reduce(x, shape, index_map, reduction="max")',
        lambda x: pl.reindex_reduce(x, 4, lambda i, j: (i + j) % 4, reduction="max"),
        lambda x: np.array([x[np.add(*np.indices(x.shape)) % 4 == n].max() for n in range(4)]),
        dtypes=REALS,
    ),
    Case("stop_gradient(x)", pl.stop_gradient, np.asarray, dtypes=INEXACT, gradient=False),
]
