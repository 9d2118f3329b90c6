"""Reductions, scans, sorts and products at the edges of their ranges."""

import numpy as np
import pytest

import plait as pl
from tests.support.checks import LENGTHS, assert_gives, assert_refused, results_of

pytestmark = pytest.mark.portable(one_in=32)

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("length", LENGTHS)
def test_nan_wins_wherever_it_stands(length):
    x = np.where(np.eye(length), NAN, np.arange(length)).astype(np.float32)
    x[:, -1] = NAN
    for axis in (0, 1):
        x = x.T.copy()
        for extreme in (pl.max, pl.min):
            assert_gives([NAN] * length, lambda x, f=extreme, a=axis: f(x, axis=a), x)
        for search in (pl.argmax, pl.argmin):
            assert_gives(range(length), lambda x, f=search, a=axis: f(x, axis=a), x)


def test_searches_take_the_first_nan_or_tie():
    assert_gives(2, pl.argmax, np.float32([1, 6, NAN, 9, NAN]))
    assert_gives(1, pl.argmin, np.float32([5, 2, 7, 2]))


def test_variance_does_not_cancel():
    assert_gives(5, pl.var, np.float32([50000, 50002, 50004, 50006]))
    assert_gives(NAN, lambda x: pl.var(x, correction=1), np.float32([3]))


def test_long_sums_stay_exact():
    assert float(pl.sum(pl.ones(2**29))) == 2**29
    assert_gives(5000, pl.sum, np.ones(5000, np.float16))
    assert float(pl.cumulative_sum(pl.ones(2**24 + 8))[-1]) == 2**24 + 8


def test_narrow_sums_widen_unless_told_otherwise():
    x = np.uint8([200, 200])
    assert_gives(400, pl.sum, x)
    assert_gives(144, lambda x: pl.sum(x, dtype=pl.uint8), x)
    assert_gives(200, pl.mean, x)
    assert (pl.sum(x).dtype, pl.sum(x > 0).dtype) == (pl.uint64, pl.int64)
    assert pl.mean(x).dtype == pl.float32


def test_unused_lanes_enter_no_reduction():
    assert_gives(-5, pl.max, np.full(37, -5, np.int8))


@pytest.mark.parametrize(
    ("name", "expected"),
    {"sum": 0, "prod": 1, "any": False, "all": True, "mean": NAN, "logsumexp": -INF}.items(),
)
def test_an_empty_axis_gives_the_neutral_value(name, expected):
    assert_gives([expected] * 3, lambda x: getattr(pl, name)(x, axis=1), np.zeros((3, 0), "f"))


def test_logsumexp_survives_extremes():
    x = np.float32([[1000, -INF], [-INF, -INF], [INF, 0], [NAN, 0]])
    assert_gives([1000, -INF, INF, NAN], lambda x: pl.logsumexp(x, axis=1), x)


@pytest.mark.result_rule
def test_gradients_at_zeros_and_ties_follow_pytorch():
    assert_gives([0, 10, 0], pl.grad(pl.prod), np.float32([2, 0, 5]))
    assert_gives([0.5, 0.5, 0], pl.grad(pl.max), np.float32([3, 3, 1]))
    assert_gives([0, 0], pl.grad(pl.vector_norm), np.float32([0, 0]))
    assert_gives([0, 0], pl.grad(pl.std), np.float32([4, 4]))


@pytest.mark.parametrize("width", [*LENGTHS, 1100])
def test_scans_across_columns(width):
    x = np.random.default_rng(0).integers(-9, 9, (2, 5, width)).astype(np.float32)
    assert_gives(x.cumsum(1), lambda x: pl.cumulative_sum(x, axis=1), x)


def test_complex_products_of_whole_numbers_are_exact():
    x = np.complex64([1j, 1j, 2 + 1j, -1, 3j])
    assert_gives(x.cumprod(), pl.cumulative_prod, x)
    assert_gives(1, pl.prod, x[:0])


@pytest.mark.result_rule
@pytest.mark.parametrize("length", LENGTHS)
def test_sorting_puts_nan_last_and_is_stable(length):
    x = np.resize(np.float32([2, NAN, -0.0, 1, 0, -NAN, -INF, INF, -1e-45]), length)
    assert_gives(np.argsort(x, stable=True), pl.argsort, x)
    for result in results_of(pl.sort, x):
        assert result.tobytes() == x[np.argsort(x, stable=True)].tobytes()


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_wide_integers_sort_by_every_bit(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.max, limits.max - 1, limits.min + 1, limits.min, 5], dtype)
    assert_gives(np.sort(x), pl.sort, x)


def test_searches_and_sets_treat_nan_as_numpy_does():
    x = np.float32([-0.0, 0, 1, NAN, NAN])
    for side in ("left", "right"):
        search = lambda x, side=side: pl.searchsorted(x, x, side=side)  # noqa: E731
        assert_gives(np.searchsorted(x, x, side), search, x)
    assert_gives([True, True, True, False, False], pl.isin, x, x[1:])
    assert_gives([0, 1, NAN, NAN], pl.unique_values, x)
    assert_gives([2, 1, 1, 1], lambda x: pl.unique_counts(x).counts, x)


def test_empty_tensors_sort_and_search():
    x, nothing = np.float32([0, 1]), np.float32([])
    assert_gives([], pl.sort, nothing)
    assert_gives([0, 0], pl.searchsorted, nothing, x)
    assert_gives([False, False], pl.isin, x, nothing)
    assert_gives([[]] * 4, lambda x: tuple(pl.unique_all(x)), nothing)


def test_integer_products_are_exact():
    left, right = np.full((3, 64), 255, np.uint8), np.full((64, 17), 127, np.int8)
    multiply = lambda x, y: pl.matmul(x, y, dtype=pl.int32)  # noqa: E731
    assert_gives(np.full((3, 17), 2072640), multiply, left, right)
    assert_gives(2**62 + 2**31, pl.matmul, np.array([2**31]), np.array([2**31 + 1]))


def test_a_product_over_an_empty_axis_is_zero():
    assert_gives(np.zeros((3, 2)), pl.matmul, np.ones((3, 0), "f"), np.ones((0, 2), "f"))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("ba", [(2, 3)]),
        ("bA,Ac", [(2, 3), (3, 4)]),
        ("i,j->ji", [(2,), (3,)]),
        (",i", [(), (3,)]),
        ("i...i->i...", [(3, 2, 4, 3)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ij,ij->", [(1, 1), (2, 3)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("a...b, ...b -> ...a", [(2, 3, 4), (5, 1, 4)]),
        ("ab,cd,bc,da", [(2, 3), (4, 5), (3, 4), (5, 2)]),
        ("ij,ik,il->jkl", [(2, 3), (2, 4), (2, 5)]),
    ],
)
def test_einsum_reads_equations_as_numpy_does(equation, shapes):
    generator = np.random.default_rng(0)
    operands = [generator.integers(-4, 4, shape).astype(np.float32) for shape in shapes]
    assert_gives(np.einsum(equation, *operands), lambda *x: pl.einsum(equation, *x), *operands)


def test_einsum_finds_an_order_for_a_thousand_operands():
    equation = ",".join(["ab", "bc", "ca", "cd"] * 250) + "->a"
    with pl.use_device("reference"):
        assert pl.einsum(equation, *[pl.ones((2, 2))] * 1000).tolist() == [8, 8]


def test_einsum_multiplies_in_a_cheap_order():
    # From left to right, this would store a matrix of 160 GB.
    tall = pl.ones((200_000, 2))
    result = pl.einsum("ij,kj,k->i", tall, tall, tall[:, 0])
    np.testing.assert_array_equal(result, np.full(200_000, 400_000))


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("sum: axis 2 is out of range", lambda x: x.sum(2)),
        ("max: axis 1 .* is empty", lambda x: x[:, :0].max()),
        ("argmin: axis 0 .* is empty", lambda x: pl.argmin(x[:0])),
        ("max: not defined for complex64", lambda x: pl.max(x * 1j)),
        ("cumulative_sum: .* needs an axis", pl.cumulative_sum),
        ("top_k: cannot take 4", lambda x: pl.top_k(x, 4)),
        ("searchsorted: expected a vector", lambda x: pl.searchsorted(x, 1)),
        (r"matmul: inner sizes differ: f32\[2, 3\] x f32\[2, 3\]", lambda x: x @ x),
        ("matmul: not defined for bool", lambda x: (x > 0) @ (x.T > 0)),
        ("tensordot: .* do not match", lambda x: pl.tensordot(x, x, axes=1)),
        ("vecdot: .* no matching vectors", lambda x: pl.vecdot(x, x[:, :1])),
        ("einsum: .* does not fit", lambda x: pl.einsum("ijk...", x)),
        ("einsum: there is not one term", lambda x: pl.einsum("ij,jk", x)),
        ("einsum: labels must be letters", lambda x: pl.einsum("i.", x)),
        ("einsum: each label of the output", lambda x: pl.einsum("ij->ik", x)),
        ("einsum: axis 0 .* size 3 elsewhere", lambda x: pl.einsum("ij,jk", x, x)),
    ],
)
def test_bad_arguments_are_named(message, function):
    assert_refused(message, function, np.ones((2, 3), np.float32))
