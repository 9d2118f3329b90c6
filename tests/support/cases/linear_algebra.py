import numpy as np

import plait as pl

from . import NUMBERS, Case, Drawn


def product(spelling, function, oracle, *shapes, covers=""):
    return Case(spelling, function, oracle, tuple(map(Drawn, shapes)), NUMBERS, covers)


def einsum(equation, *shapes):
    return product(
        f"einsum({equation!r}, *operands)",
        lambda *operands: pl.einsum(equation, *operands),
        lambda *operands: np.einsum(equation, *operands),
        *shapes,
    )


CASES = [
    product("matmul(x, y)", pl.matmul, np.matmul, (7, 5), (5, 17), covers="matmul"),
    product("x @ y", lambda x, y: x @ y, np.matmul, (2, 1, 3, 5), (4, 5, 9), covers="batch_matmul"),
    product("matmul(matrix, vector)", pl.matmul, np.matmul, (3, 17), (17,)),
    product(
        "tensordot(x, y, axes=axes)",
        lambda x, y: (pl.tensordot(x, y), pl.tensordot(x, y, axes=([2, 0], [1, 2]))),
        lambda x, y: (np.tensordot(x, y), np.tensordot(x, y, ([2, 0], [1, 2]))),
        (2, 3, 5),
        (3, 5, 2),
    ),
    product("vecdot(x, y)", pl.vecdot, np.vecdot, (3, 17), (2, 1, 17)),
    product("outer(x, y)", pl.outer, np.outer, (3,), (17,)),
    einsum("...qd,...kd->...qk", (2, 3, 5), (1, 9, 5)),
    einsum("iij,jk,lk", (3, 3, 4), (4, 2), (5, 2)),
]
