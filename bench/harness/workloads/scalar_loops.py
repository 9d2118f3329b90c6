"""Loops over a few numbers, as Plait traces them and as Numba compiles plain Python."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import Workload

ROUNDS = 1_000_000
LABELS = {
    "scalar-decay": "A linear recurrence",
    "scalar-pendulum": "A pendulum",
    "scalar-collatz": "Collatz's steps",
}


def _plait_loops() -> dict[str, Callable[[Any], Any]]:
    import plait as pl

    def swing(_: Any, state: Any) -> Any:
        speed = state[1] - 1e-5 * pl.sin(state[0])
        return state[0] + 1e-5 * speed, speed

    def count_steps(start: Any, total: Any) -> Any:
        return pl.while_loop(
            lambda s: s[0] != 1,
            lambda s: (pl.where(s[0] & 1 == 0, s[0] >> 1, 3 * s[0] + 1), s[1] + 1),
            (start, total),
        )[1]

    return {
        "scalar-decay": lambda x: pl.fori_loop(0, ROUNDS, lambda _, y: y * 0.999 + 1, x),
        "scalar-pendulum": lambda x: pl.fori_loop(0, ROUNDS, swing, (x, 0 * x))[0],
        "scalar-collatz": lambda x: x * pl.fori_loop(1, ROUNDS // 100, count_steps, 0),
    }


def _decay(x: float) -> float:
    for _ in range(ROUNDS):
        x = x * 0.999 + 1
    return x


def _pendulum(x: float) -> float:
    speed = 0.0
    for _ in range(ROUNDS):
        speed -= 1e-5 * math.sin(x)
        x += 1e-5 * speed
    return x


def _collatz(x: float) -> float:
    total = 0
    for start in range(1, ROUNDS // 100):
        n = start
        while n != 1:
            n = n >> 1 if n & 1 == 0 else 3 * n + 1
            total += 1
    return x * total


def on_plait(name: str) -> Workload:
    import plait as pl

    function, start = pl.jit(_plait_loops()[name]), pl.asarray(np.float64(1))
    return Workload(lambda: np.asarray(function(start)))


def on_numba(name: str) -> Workload:
    import numba

    plain = {"scalar-decay": _decay, "scalar-pendulum": _pendulum, "scalar-collatz": _collatz}
    function = numba.njit(plain[name])
    return Workload(lambda: function(1.0))
