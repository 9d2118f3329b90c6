"""Sorts and searches at the lengths where their algorithms change."""

import ml_dtypes
import numpy as np
import pytest

import plait as pl

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40]


def with_ties(shape, dtype):
    """Half of the elements differ only in their last bits, if at all."""
    random, dtype = np.random.default_rng(shape), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    bits = random.integers(0, 256, (*shape, dtype.itemsize), np.uint8)
    bits[..., ::2, 1:] = bits[..., :1, 1:]
    x = bits.view(dtype)[..., 0]
    if dtype.kind not in "iu":
        x[..., 3::5] = random.choice(SPECIAL, x[..., 3::5].shape)
    return x


def stable_order(x, descending):
    """NaN counts as the largest value in both directions."""
    with np.errstate(invalid="ignore"):
        x = x if x.dtype.kind in "iub" else x.astype(np.float64)
    if not descending:
        return np.argsort(x, stable=True)
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], stable=True)[..., ::-1]


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u2", "i4", "i8", "u8", "f2", ml_dtypes.bfloat16, "f4", "f8"]
)
def test_a_sort_is_stable_at_any_length(dtype, descending):
    order = pl.jit(lambda x: pl.argsort(x, descending=descending))
    for length in (1, 47, 48, 300, 5000):
        x = with_ties((2, length), dtype)
        np.testing.assert_array_equal(order(x), stable_order(x, descending))


@pytest.mark.portable(one_in=4)
@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f2", "i8", "u1"])
def test_the_few_best_of_a_short_axis(dtype, largest):
    x = with_ties((19, 11), dtype)
    # In these rows every element equals the value that stands in for those already taken.
    x[0], x[1] = (
        (np.nan, -np.inf) if dtype[0] == "f" else (np.iinfo(dtype).max, np.iinfo(dtype).min)
    )
    _, indices = pl.top_k(pl.asarray(x.T), 4, axis=0, largest=largest)
    np.testing.assert_array_equal(np.asarray(indices).T, stable_order(x, largest)[:, :4])


@pytest.mark.portable(one_in=2)
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_a_long_search_takes_the_first_nan_or_tie_wherever_blocks_end(name):
    search = pl.jit(lambda x: getattr(pl, name)(x, axis=1))
    for length in (8200, 1, 2047, 2048, 2049, 4100):
        places = np.minimum([0, 2047, 2048, length - 2048, length - 2, length], length - 1).clip(0)
        x = np.zeros((2, len(places), length), np.float32)
        for row, place in enumerate(places):
            x[0, row, place:] = 1 if name == "argmax" else -1
            x[1, row, [place, -1]] = np.nan
        np.testing.assert_array_equal(search(x.reshape(-1, length)), [*places, *places])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8", "f4", "f8"])
def test_sorted_values_have_the_bits_that_a_stable_order_gives(dtype, descending):
    sort = pl.jit(lambda x: pl.sort(x, axis=0, descending=descending))
    for length in (64, 0, 1, 257, 5000):
        x = with_ties((2, length), dtype)
        expected = np.take_along_axis(x, stable_order(x, descending), -1)
        assert np.asarray(sort(x.T)).T.tobytes() == expected.tobytes()
    assert "plait.sort" in sort.explain(x.T)


@pytest.mark.parametrize("share", [0, 0.03, 0.5, 1])
def test_nonzero_of_a_long_mask(share):
    find = pl.jit(lambda mask: pl.nonzero(mask)[0])
    for length in (64, 0, 3, 67, 1001):
        mask = np.random.default_rng(length).random(length) < share
        # Any byte but 0 is true in NumPy's bools.
        given = (mask * np.uint8(128)).view(bool)
        np.testing.assert_array_equal(find(given), np.nonzero(mask)[0])
