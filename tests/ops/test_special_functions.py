"""Special functions in float64, over the ranges where their methods change."""

import numpy as np
import pytest
from scipy import special

import plait as pl

POSITIVE = np.concatenate([np.geomspace(1e-9, 600, 300), [2, 4, 1e6]])


@pytest.mark.parametrize("name", ["j0", "j1", "y0", "y1"])
def test_a_wave_is_right_to_a_part_of_its_amplitude(name):
    x = np.concatenate([POSITIVE[:-1], -POSITIVE[:-1], [0, np.nan]])
    expected = getattr(special, f"{name[0]}v")(int(name[1]), x)
    found = getattr(pl.special, f"bessel_{name}")(x)
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("name", ["k0", "k1", "k0e", "k1e"])
def test_a_decay(name):
    x = np.concatenate([POSITIVE, [0, -1, np.inf, np.nan]])
    function = getattr(pl.special, f"{'scaled_' * (len(name) - 2)}modified_bessel_{name[:2]}")
    np.testing.assert_allclose(function(x), getattr(special, name)(x), rtol=1e-13)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_an_incomplete_gamma_function(name):
    a = np.array([1e-3, 0.5, 1, 3, 40, 2e3, 9e4, 2e5, 1e9, 1e30])[:, None]
    x = np.maximum(a + np.sqrt(a) * np.linspace(-4, 4, 17), a / 7)
    ends = np.array([0, 1, np.inf, -1, np.nan])
    for given in [(a, x), (ends[:, None], ends)]:
        found, expected = getattr(pl.special, name)(*given), getattr(special, name)(*given)
        np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_an_incomplete_gamma_function_has_no_derivative_for_its_shape():
    with pytest.raises(pl.UnsupportedError, match="no derivative for `a`"):
        pl.grad(lambda a: pl.special.gammainc(a, 2.0))(pl.asarray(3.0))


def test_zeta():
    s = np.array([0.5, 1, 1.001, 2, 2.5, 3, 40, 300])[:, None]
    q = np.array([-7.25, -2, -0.5, 0, 0.25, 1, 9.5, 1e7])
    np.testing.assert_allclose(pl.special.zeta(s, q), special.zeta(s, q), rtol=1e-12, atol=1e-13)
