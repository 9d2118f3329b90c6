"""Random nests of loops and branches give the same as Python's own, under each transform."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import plait as pl
from tests.support import EVERYTHING, SAMPLE_SEED

ROWS = 40


def python_scan(step, carry, xs, reverse):
    ys = [None] * xs.shape[0]
    for n in range(xs.shape[0])[:: -1 if reverse else 1]:
        carry, ys[n] = step(carry, xs[n])
    return carry, pl.stack(ys)


def python_fori_loop(lower, upper, body, state):
    for n in range(lower, upper):
        state = body(pl.asarray(n), state)
    return state


def python_while_loop(condition, body, state, max_iterations):
    for _ in range(max_iterations):
        if not condition(state).item():
            break
        state = body(state)
    return state


PYTHON = SimpleNamespace(
    scan=python_scan,
    fori_loop=python_fori_loop,
    while_loop=python_while_loop,
    switch=lambda index, cases, state: cases[index.item()](state),
)


def written(table, place, value):
    table = table.copy()
    table[place] = value
    return table


def statement(dice, depth):
    """A function of the control flow, the state, the weights and a position, to the next state."""
    shift = dice.randrange(1, 5)
    simple = [
        lambda _, v, t, w, i: (pl.tanh(v @ w), t),
        lambda _, v, t, w, i: (pl.sin(v) + pl.roll(v, shift) / 2, t),
        lambda _, v, t, w, i: (v / 2 + t[(i * shift) % ROWS], t),
        lambda _, v, t, w, i: (v, written(t, (i + shift) % ROWS, pl.cos(v))),
        lambda _, v, t, w, i: (pl.sin(t[i % ROWS]), written(t, i % ROWS, v + t[shift])),
        lambda _, v, t, w, i: (v + pl.sin(t[i % 9 : i % 9 + 2].sum(axis=0)), t),
        lambda _, v, t, w, i: (pl.softmax(v * w[0]) * shift - pl.max(v) / 3, t),
    ]
    if depth == 0 or dice.random() < 0.4:
        return dice.choice(simple)
    first, second, rounds = block(dice, depth - 1), block(dice, depth - 1), dice.choice([1, 3, 10])

    def counted(flow, v, t, w, i):
        return flow.fori_loop(0, rounds, lambda j, s: first(flow, *s, w, i + j), (v, t))

    def scanned(flow, v, t, w, i):
        def step(state, x):
            v, t = first(flow, state[0] / 2 + x, state[1], w, i)
            return (v, t), v * x

        (v, t), ys = flow.scan(step, (v, t), t[:rounds], reverse=shift > 2)
        return v + pl.sin(ys[0] - ys[-1] / 2), t

    def open_ended(flow, v, t, w, i):
        def body(state):
            return *first(flow, *state[:2], w, i), state[2] + pl.abs(state[0][0]) + 0.3

        return flow.while_loop(lambda s: s[2] < 1.5, body, (v, t, v[0] * 0), max_iterations=4)[:2]

    def branching(flow, v, t, w, i):
        cases = [lambda s: first(flow, *s, w, i), lambda s: second(flow, *s, w, i), lambda s: s]
        return flow.switch((i + (v[0] > 0.1)) % 3, cases, (v, t))

    return dice.choice([counted, scanned, open_ended, branching])


def block(dice, depth):
    statements = [statement(dice, depth) for _ in range(dice.randrange(1, 3))]

    def run(flow, v, t, w, i):
        for each in statements:
            v, t = each(flow, v, t, w, i)
        return v, t

    return run


@pytest.mark.parametrize("seed", range(100) if EVERYTHING else range(SAMPLE_SEED % 96, 100)[:4])
def test_a_random_nest(seed):
    dice = random.Random(seed)
    body, width, batch = block(dice, 2), dice.choice([1, 2, 3, 20]), dice.choice([2, 9])

    def loss(flow, v, t, w):
        v, t = flow.fori_loop(0, 3, lambda i, state: body(flow, *state, w, i), (v, t))
        return pl.sum(pl.sin(v)) + pl.sum(pl.sin(t))

    noise = np.random.default_rng(seed).standard_normal
    v, t, w = noise((batch, width)), noise((batch, ROWS, width)), noise((width, width)) / width
    ours = pl.value_and_grad(lambda *given: loss(pl, *given), (0, 1, 2))
    mapped = pl.jit(pl.vmap(ours, (0, 0, None)))(v, t, w)
    with pl.use_device("reference"):
        plain = pl.value_and_grad(lambda *given: loss(PYTHON, *given), (0, 1, 2))
        expected = pl.tree_leaves(pl.tree_map(np.asarray, plain(v[-1], t[-1], w)))
    for found in (pl.jit(ours)(v[-1], t[-1], w), pl.tree_map(lambda x: x[-1], mapped)):
        for part, model in zip(pl.tree_leaves(found), expected, strict=True):
            np.testing.assert_allclose(part, model, rtol=1e-7, atol=1e-9)
