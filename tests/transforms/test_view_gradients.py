"""The transpose of any chain of views, against counting which element each position read."""

import random

import numpy as np
import pytest

import plait as pl
from tests.support import EVERYTHING
from tests.support.case_runs import with_symbolic_sizes

pytestmark = pytest.mark.portable(one_in=80)

ROUNDS = 600 if EVERYTHING else 40


def random_view(shape, pick):
    axis = pick.randrange(len(shape))
    before = (slice(None),) * axis
    order = pick.sample(range(len(shape)), len(shape))
    window = slice(
        pick.choice([None, 0, 1, -2]),
        pick.choice([None, None, -1, 3]),
        pick.choice([1, 1, 2, 3, -1, -2]),
    )
    widths = [
        (pick.randrange(3), pick.randrange(3)) if n == axis else (0, 0) for n in range(len(shape))
    ]
    repeats = [2 if n == axis else 1 for n in range(len(shape))]
    step, size, gap = pick.randint(1, 3), pick.randint(1, 3), pick.randint(1, 2)

    def windows(x):
        length = x.shape[axis]
        positions = (*x.shape[:axis], length // step, *x.shape[axis + 1 :], size)
        return pl.reindex(
            x,
            positions,
            lambda *at: (*at[:axis], at[axis] * step + at[-1] * gap - 1, *at[axis + 1 : -1]),
        )

    return pick.choice(
        [
            lambda x: pl.permute_dims(x, order),
            lambda x: x[(*before, window)],
            lambda x: pl.reshape(x, (x.size,)),
            lambda x: pl.reshape(x, x.shape[::-1]),
            lambda x: (
                pl.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])) if x.ndim > 1 else x[None]
            ),
            lambda x: pl.broadcast_to(
                pl.expand_dims(x, axis=axis), (*x.shape[:axis], 2, *x.shape[axis:])
            ),
            lambda x: pl.pad(x, widths),
            lambda x: pl.tile(x, repeats),
            lambda x: pl.repeat(x, 2, axis=axis),
            lambda x: pl.diagonal(x) if x.ndim > 1 else x[:, None],
            windows,
        ]
    )


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_chains_of_views(seed):
    pick = random.Random(seed)
    shape = [pick.choice([1, 2, 3, 4, 6]) for _ in range(pick.randint(1, 3))]
    numbered = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    views, seen = [], pl.asarray(numbered)
    for _ in range(pick.randint(1, 4)):
        views.append(random_view(seen.shape, pick))
        seen = views[-1](seen)

    def pulled_back(x, cotangent):
        def chain(x):
            for view in views:
                x = view(x)
            return x

        return pl.vjp(chain, x)[1](cotangent)[0]

    cotangent = np.random.default_rng(seed).integers(1, 99, seen.shape).astype(np.float64)
    sources = np.asarray(seen).astype(int).ravel()
    expected = (
        np.bincount(sources, cotangent.ravel(), numbered.size + 1)[1:].reshape(shape).tolist()
    )
    assert pulled_back(numbered, cotangent).tolist() == expected
    assert (
        with_symbolic_sizes(pulled_back, [numbered, cotangent])(numbered, cotangent).tolist()
        == expected
    )
