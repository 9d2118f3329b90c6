import numpy as np

import plait as pl
from tests.support.threefry import inner_fraction, wide_words, words

from . import Case, Drawn

KEY = np.array([0x243F6A88, 7], np.uint32)
SHAPE = (3, 17)
SINGLE = ("float32",)


def fractions(key):
    return (words(key, SHAPE)[0] >> 8) / 2**24


def normal(key, mean, deviation):
    radial, angular = map(inner_fraction, words(key, SHAPE))
    return mean + deviation * np.sqrt(-2 * np.log(radial)) * np.cos(np.pi * angular)


def categorical(key, logits):
    return np.argmax(logits - np.log(-np.log(inner_fraction(words(key, SHAPE)[0]))), -1)


def top_p_sampling(key, shares):
    order = np.argsort(-shares, stable=True)
    ranked = np.take_along_axis(shares, order, -1)
    logits = np.where(ranked.cumsum(-1) - ranked < 0.5, np.log(ranked), -np.inf)
    chosen = order[range(3), categorical(key, logits)]
    return shares[range(3), chosen], chosen


CASES = [
    Case(
        "random.split(key, num)",
        lambda key: pl.random.split(key, 17),
        lambda key: np.stack(words(key, (17,)), 1),
        (KEY,),
        ("uint32",),
    ),
    Case(
        "random.uniform(shape, low, high)",
        lambda key, low, high: pl.random.uniform(SHAPE, low, high, key=key),
        lambda key, low, high: low + fractions(key) * (high - low),
        (KEY, Drawn((17,), -2, 0), Drawn((), 1, 3)),
        SINGLE,
        covers="random uniform",
        gradient=False,
    ),
    Case(
        "random.normal(shape, mean, deviation)",
        lambda key, mean, deviation: pl.random.normal(SHAPE, mean, deviation, key=key),
        normal,
        (KEY, Drawn((17,)), Drawn((), 1, 3)),
        SINGLE,
        covers="normal",
        gradient=False,
    ),
    Case(
        "random.randint(shape, low, high)",
        lambda key: pl.random.randint(SHAPE, -3, 1000, key=key),
        lambda key: (wide_words(key, SHAPE) % 1003).astype(np.int64) - 3,
        (KEY,),
        ("int64",),
    ),
    Case(
        "random.bernoulli(shape, probability)",
        lambda key, probability: pl.random.bernoulli(SHAPE, probability, key=key),
        lambda key, probability: fractions(key) < probability,
        (KEY, Drawn(SHAPE, 0, 1)),
        SINGLE,
        gradient=False,
    ),
    Case(
        "random.permutation(x)",
        lambda key, x: pl.random.permutation(x, key=key),
        lambda key, x: x[np.argsort(wide_words(key, (17,)))],
        (KEY, Drawn((17, 3))),
    ),
    Case(
        "random.categorical(logits)",
        lambda key, logits: pl.random.categorical(logits, key=key),
        categorical,
        (KEY, Drawn(SHAPE)),
        ("float32", "float16", "bfloat16"),
        gradient=False,
    ),
    Case(
        "random.top_p_sampling(probabilities, p)",
        lambda key, shares: pl.random.top_p_sampling(shares, 0.5, key=key),
        top_p_sampling,
        (KEY, Drawn(SHAPE, 0.01, 0.11)),
        SINGLE,
        covers="top_p_sampling",
        gradient=False,
    ),
]
