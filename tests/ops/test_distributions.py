"""The draws that are made from others, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

import plait as pl
from plait import random

SIZE = 20_000
KEY = random.key(3)


@pytest.mark.parametrize(
    ("name", "parameters", "distribution"),
    [
        ("exponential", (2.0,), stats.expon(scale=2)),
        *[("gamma", (a, 3.0), stats.gamma(a, scale=3)) for a in (0.05, 1.0, 2.5, 1e6)],
        *[("beta", ab, stats.beta(*ab)) for ab in [(0.3, 0.6), (2.0, 50.0)]],
        *[
            ("truncated_normal", ends, stats.truncnorm(*ends))
            for ends in [(-1.0, 2.0), (0.5, np.inf), (50.0, 51.0), (-np.inf, -8.0)]
        ],
    ],
)
def test_continuous_distributions(name, parameters, distribution):
    drawn = getattr(random, name)((SIZE,), *parameters, dtype=pl.float64, key=KEY)
    assert stats.kstest(np.asarray(drawn), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("rate", [0.2, 9.9, 10.0, 300.0, 1e9])
def test_poisson(rate):
    counts = np.asarray(random.poisson((SIZE,), rate, key=KEY))
    # Spreading each count over its step of the distribution function makes it uniform.
    share = np.random.default_rng(0).random(SIZE)
    levels = stats.poisson.cdf(counts, rate) - share * stats.poisson.pmf(counts, rate)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3


def test_invalid_parameters_end_their_loops():
    bad = pl.asarray([-1.0, np.nan, 0.0, np.inf])
    np.testing.assert_array_equal(random.gamma((4,), bad), [np.nan, np.nan, np.nan, np.inf])
    assert random.poisson((4,), bad).tolist() == [-1, -1, 0, -1]


def test_a_concentration_has_no_derivative_and_a_scale_has():
    with pytest.raises(pl.UnsupportedError, match="no derivative for its concentration"):
        pl.grad(lambda a: random.gamma((), a, key=KEY))(2.0)
    slope = pl.grad(lambda scale: random.gamma((), 2.0, scale, key=KEY))(5.0)
    assert float(slope) == float(random.gamma((), 2.0, key=KEY))


def test_choice():
    weights = np.array([0.0, 1, 3, 0, 4])
    counts = np.bincount(random.choice(5, (SIZE,), p=weights, key=KEY))
    assert counts[0] == counts[3] == 0
    assert stats.chisquare(counts[weights > 0], SIZE * weights[weights > 0] / 8).pvalue > 1e-3
    assert sorted(random.choice(5, (3,), replace=False, p=weights).tolist()) == [1, 2, 4]
    rows = random.choice(pl.eye(4), (2, 2), replace=False)
    assert pl.sum(rows, axis=(0, 1)).tolist() == [1] * 4
    with pytest.raises(pl.ArgumentError, match="enough weights"):
        random.choice(5, (4,), replace=False, p=weights)
    with pytest.raises(pl.ArgumentError, match="6 cannot be drawn from 5"):
        random.choice(5, (6,), replace=False)


def test_fold_in_gives_keys_of_its_own_that_vmap_keeps():
    numbers = pl.arange(50)
    keys = pl.vmap(random.fold_in, (None, 0))(KEY, numbers)
    assert keys[7].tolist() == random.fold_in(KEY, 7).tolist()
    assert len({tuple(key) for key in [*keys.tolist(), *random.split(KEY, 50).tolist()]}) == 100
    draws = pl.jit(pl.vmap(lambda key: random.gamma((), 1.0, key=key)))(keys)
    np.testing.assert_allclose(draws[7], random.gamma((), 1.0, key=keys[7]), rtol=1e-6)
