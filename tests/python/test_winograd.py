"""The error of Winograd's convolution, which docs/numerics.md states."""

import numpy as np
import pytest
from support import relative_error

import plait as pl


def convolve(x, weight):
    return pl.conv2d(x, weight, padding=1)


def both_gradients(x, weight, cotangent):
    return pl.grad(lambda *pair: pl.sum(convolve(*pair) * cotangent), argnums=(0, 1))(x, weight)


def errors(batch, channels, side):
    """Of the result and of both gradients, against float64, which is never rewritten."""
    random = np.random.default_rng(channels)
    x, cotangent = random.standard_normal((2, batch, channels, side, side), np.float32)
    weight = random.standard_normal((channels, channels, 3, 3), np.float32)
    function = pl.jit(lambda *three: (convolve(*three[:2]), *both_gradients(*three)))
    single = [pl.asarray(array) for array in (np.maximum(x, 0), weight, cotangent)]
    double = [pl.astype(tensor, pl.float64) for tensor in single]
    assert "mix" in function.explain(*single)
    assert "mix" not in function.explain(*double)
    pairs = zip(function(*single), function(*double), strict=True)
    return [relative_error(ours, np.asarray(exact)) for ours, exact in pairs]


@pytest.mark.parametrize("sizes", [(1, 64, 56), (8, 256, 14), (9, 48, 13), (128, 128, 2)])
def test_the_error_is_a_few_times_that_of_a_plain_sum(sizes):
    assert max(errors(*sizes)) < 2e-6
