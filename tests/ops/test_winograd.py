"""The error of Winograd's convolution, which docs/numerics.md states."""

import itertools

import numpy as np
import pytest

import plait as pl
from tests.support import EVERYTHING
from tests.support.checks import relative_error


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
    assert "winograd_transform" in function.explain(*single)
    assert "winograd_transform" not in function.explain(*double)
    pairs = zip(function(*single), function(*double), strict=True)
    return [relative_error(ours, np.asarray(exact)) for ours, exact in pairs]


@pytest.mark.parametrize("sizes", [(1, 64, 56), (8, 256, 14), (9, 48, 13), (128, 128, 2)])
def test_the_error_is_a_few_times_that_of_a_plain_sum(sizes):
    assert max(errors(*sizes)) < 2e-6


def worst_clean_position(ours, exact, is_clean):
    """The largest relative error, over the channels, of a position whose window has no outlier."""
    ours, exact = np.asarray(ours), np.asarray(exact)
    ratios = np.linalg.norm(ours - exact, axis=1) / np.linalg.norm(exact, axis=1)
    return ratios[np.broadcast_to(is_clean, ratios.shape)].max()


def outlier_errors(batch, channels, side, sizes):
    """Yields the operand with the outlier, its size, the result that it enters, and the error."""
    random = np.random.default_rng(channels)
    x, cotangent = random.standard_normal((2, batch, channels, side, side), np.float32)
    weight = random.standard_normal((channels, channels, 3, 3), np.float32)
    function = pl.jit(lambda *three: (convolve(*three[:2]), *both_gradients(*three)))
    assert function.explain(x, weight, cotangent).count("winograd_transform") >= 8

    # Each sample has its outlier at another place, but only a corner misses some of the taps.
    samples = np.arange(batch)
    rows, columns = random.integers(side, size=(2, batch))
    down, across = np.indices((side, side))
    is_far = (abs(down - rows[:, None, None]) > 1) | (abs(across - columns[:, None, None]) > 1)
    tap_down, tap_across = np.indices((3, 3))
    for size, hit in itertools.product(sizes, [slice(1, 2), slice(None)]):
        anywhere, corner = (samples, hit, rows, columns), (0, hit, 0, 0)
        cases = [
            ("input", anywhere, {0: is_far}),
            ("cotangent", anywhere, {1: is_far}),
            ("input", corner, {2: (tap_down == 2) | (tap_across == 2)}),
            ("cotangent", corner, {2: (tap_down == 0) | (tap_across == 0)}),
            (
                "weight",
                (hit, hit, 0, 0),
                {0: down * across == 0, 1: np.maximum(down, across) == side - 1},
            ),
        ]
        for name, place, clean in cases:
            operands = {"input": x, "weight": weight, "cotangent": cotangent}
            operands[name] = operands[name].copy()
            operands[name][place] *= size
            ours = function(*operands.values())
            exact = function(*map(np.float64, operands.values()))
            for n, is_clean in clean.items():
                # The weight's gradient has its output channels first.
                pair = [np.swapaxes(np.asarray(three[n]), 0, n // 2) for three in (ours, exact)]
                yield name, size, n, worst_clean_position(*pair, is_clean)


@pytest.mark.parametrize("shape", [(8, 48, 12), *[(8, 256, 12), (32, 128, 6)] * EVERYTHING])
def test_an_outlier_of_any_size_spares_the_positions_outside_its_windows(shape):
    sizes = [1e1, 3e1, 1e2, 3e2, 1e3, 3e3, 1e4, 1e5, 1e6, 1e8]
    assert [case for case in outlier_errors(*shape, sizes) if not case[-1] < 5e-5] == []
