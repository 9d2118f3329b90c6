"""Making tensors, and rearranging them."""

import numpy as np
import pytest

import plait as pl
from tests.support.checks import assert_gives, assert_refused

pytestmark = pytest.mark.portable(one_in=32)

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "arguments",
    [(5,), (0,), (3, 1), (9, -2, -4), (0.5, 70, 0.3), (1, 0, -0.25), (2**60, 2**60 + 3)],
)
def test_arange_counts_as_numpy_does(arguments):
    expected = np.arange(*arguments)
    result = np.asarray(pl.arange(*arguments))
    assert result.dtype == (np.int64 if expected.dtype == np.int64 else np.float32)
    np.testing.assert_array_equal(result, expected.astype(result.dtype))


def test_arange_takes_tensors():
    assert_gives([9, 5, 1], pl.arange, *map(np.array, (9, -2, -4)))
    assert_gives([0, 1, 2], pl.arange, np.array(2.5, np.float32))


@pytest.mark.parametrize("num", [0, 1, 2, 67])
@pytest.mark.parametrize("endpoint", [True, False])
def test_linspace_meets_its_ends(num, endpoint):
    expected = np.linspace(0.1, 7.3, num, endpoint=endpoint, dtype=np.float32)
    assert_gives(expected, lambda: pl.linspace(0.1, 7.3, num, endpoint=endpoint))


def test_default_types():
    made = [pl.zeros(2), pl.eye(2), pl.linspace(0, 1, 2), *(pl.full(2, x) for x in (1.0, 1, True))]
    assert [x.dtype for x in made] == [pl.float32] * 4 + [pl.int64, pl.bool]
    assert pl.concat([pl.ones(1, dtype=pl.uint8), pl.ones(1, dtype=pl.int8)]).dtype == pl.int16


def test_shapes_broadcast_without_tensors():
    assert pl.broadcast_shapes((2, 1), (3,), ()) == (2, 3)
    assert pl.broadcast_shapes() == ()


def test_methods_take_lists_whole_or_spread():
    x = pl.asarray(MATRIX)
    assert x.reshape(3, 2).shape == x.reshape((3, -1)).shape == x.mT.shape == (3, 2)
    assert x.transpose().shape == x.transpose(1, 0).shape == x.transpose((1, 0)).shape == (3, 2)


@pytest.mark.parametrize("length", [1, 2, 3])
@pytest.mark.parametrize(("mode", "numpy_mode"), [("reflect", "reflect"), ("circular", "wrap")])
def test_padding_may_be_longer_than_the_axis(length, mode, numpy_mode):
    x = MATRIX[0, :length]
    assert_gives(np.pad(x, (7, 9), numpy_mode), lambda x: pl.pad(x, [(7, 9)], mode), x)


def test_empty_tensors_pass_through():
    def rearrange(xp, x):
        x = xp.roll(xp.flip(xp.tile(x, (2, 1))), 1, axis=0)
        return xp.repeat(xp.concat([x, xp.tril(x)], axis=1), 2, axis=0)

    x = np.zeros((0, 3), np.float32)
    assert_gives(rearrange(np, x), lambda x: rearrange(pl, x), x)
    assert_gives(np.zeros((2, 0)), lambda x: pl.repeat(x, 0, axis=1), MATRIX)
    assert_gives(np.zeros((0, 3)), lambda x, n: pl.repeat(x, n, axis=0), MATRIX, np.array([0, 0]))


def test_new_numbers_compile_nothing_new():
    x = pl.asarray(np.arange(90 * 90, dtype=np.float32).reshape(90, 90))

    def compiles_after(n):
        shifted = pl.roll(pl.triu(x, k=n), n, axis=0) + pl.full(90, n) + pl.arange(n, n + 90)
        np.asarray(shifted + x[n] + pl.take(x, pl.asarray(n), axis=1))
        return pl.compile_count()

    assert compiles_after(2) == compiles_after(3) == compiles_after(70)


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("zeros: .* negative size", lambda x: pl.zeros((2, -1))),
        ("arange: the step is 0", lambda x: pl.arange(0, 1, 0.0)),
        ("step is 0|is negative", lambda x: pl.arange(0, 1, x[0, 0])),
        ("arange: the range has no end", lambda x: pl.arange(np.inf)),
        ("full: expected one number", lambda x: pl.full(3, x)),
        ("out of range", lambda x: pl.one_hot(pl.arange(4), 3)),
        ("tril: expected matrices", lambda x: pl.tril(x[0])),
        ("reshape: .* numbers of elements differ", lambda x: x.reshape(4, -1)),
        ("squeeze: axis 0", lambda x: pl.squeeze(x, 0)),
        ("flip: .* repeat axis 1", lambda x: pl.flip(x, axis=(1, -1))),
        ("stack: the shapes differ", lambda x: pl.stack([x, x.T])),
        ("concat: there is nothing", lambda x: pl.concat([])),
        ("split: .* 2 equal pieces", lambda x: pl.split(x, 2, 1)),
        ("split: .* do not make up", lambda x: pl.split(x, [-1, -1], 1)),
        ("negative", lambda x: pl.repeat(x, pl.asarray([3, -1]), axis=0)),
        ("pad: the mode is", lambda x: pl.pad(x, [(1, 1)], "mirror")),
        ("pad: .* no element to repeat", lambda x: pl.pad(x[:, :0], [(1, 1)], "replicate")),
        ("reduce_as: .* does not broadcast", lambda x: pl.reduce_as(x, x.T)),
    ],
)
def test_bad_arguments_are_named(message, function):
    assert_refused(message, function, MATRIX)
