"""Subscripts, lookups and scatters."""

import itertools

import numpy as np
import pytest

import plait as pl
from tests.support import EVERYTHING
from tests.support.checks import LENGTHS, assert_gives, assert_refused

pytestmark = pytest.mark.portable(one_in=32)

BOX = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
ROWS = np.array([3, -1, 0, 3])


def random_key(generator):
    entries = [
        lambda: int(generator.integers(-4, 5)),
        lambda: slice(*generator.choice([None, -7, -2, 1, 3], 2), generator.choice([1, 2, -1, -3])),
        lambda: slice(None),
        lambda: None,
        lambda: ...,
        lambda: generator.integers(-4, 4, [(2,), (3, 1), (), (0,)][generator.integers(4)]),
        lambda: generator.random([(4,), (5,), (6,), (4, 5), (5, 6)][generator.integers(5)]) < 0.4,
        lambda: bool(generator.integers(2)),
    ]
    return tuple(entries[n]() for n in generator.integers(0, 8, generator.integers(5)))


@pytest.mark.parametrize(("device", "count"), [("reference", 1500), ("cpu", 60)])
def test_random_subscripts_mean_what_they_do_in_numpy(device, count):
    generator = np.random.default_rng(count)
    with pl.use_device(device):
        for _ in range(count * (10 if EVERYTHING else 1)):
            key = random_key(generator)
            x = pl.asarray(BOX)
            try:
                expected = BOX[key]
            except IndexError:
                with pytest.raises(IndexError):
                    x[key]
                continue
            np.testing.assert_array_equal(np.asarray(x[key]), expected, repr(key), strict=True)
            values = generator.random(np.shape(expected)[generator.integers(4) :], np.float32)
            changed = BOX.copy()
            changed[key] = values
            x[key] = values
            np.testing.assert_array_equal(np.asarray(x), changed, repr(key), strict=True)


def test_slices_of_a_symbolic_size_clamp_as_pythons_do():
    ends = [None, -(10**30), -4, -1, 0, 2, 10**30]
    keys = [slice(*parts) for parts in itertools.product(ends, ends, [1, -1, 3, -2, 2**62])]
    with pl.use_device("reference"):
        cut = pl.jit(lambda x: [x[key] for key in keys])
        for length in (7, 5, 3, 1, 0):
            numbers = list(range(length))
            pieces = cut(pl.arange(length))
            assert [np.asarray(piece).tolist() for piece in pieces] == [numbers[k] for k in keys]


@pytest.mark.parametrize("length", LENGTHS)
def test_negative_indices_wrap_and_one_out_of_range_is_an_error(length):
    x = np.float32([10, 20, 30, 40])
    indices = np.resize([-1, -4], length)
    assert_gives(x[indices], pl.take, x, indices)
    for bad in (4, -5):
        indices[-1] = bad
        assert_refused("out of range", pl.take, x, indices)
        assert_refused("out of range", lambda x, at: pl.index_put(x, at, 1), x, indices)


@pytest.mark.parametrize("width", [1, 67])
def test_an_empty_axis_has_no_position_to_write(width):
    x = np.zeros((0, width), np.float32)
    assert_refused("out of range", lambda x, at: pl.index_put(x, at, 1), x, np.array([0]))


def test_a_huge_unsigned_index_does_not_count_from_the_end():
    assert_refused("out of range", lambda x, at: x[at], BOX, np.array([2**64 - 1], np.uint64))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "uint64"])
def test_any_integer_type_indexes(dtype):
    assert_gives(BOX[[3, 0]], lambda x, at: x[at], BOX, np.array([3, 0], dtype))


def test_a_plain_integer_out_of_range_is_an_error_at_once():
    with pytest.raises(
        IndexError, match=r"5 is out of range for axis 1 of f32\[4, 5, 6\]"
    ) as error:
        pl.asarray(BOX)[0, 5]
    assert isinstance(error.value, pl.ArgumentError)


def test_sizes_and_tensors_serve_as_integers():
    assert_gives(BOX[3, :4], lambda x: x[x.shape[0] - 1, : x.shape[1] - 1], BOX)
    assert_gives(BOX[1:3], lambda x, start: x[start : start + 2], BOX, np.array(1))
    with pytest.raises(IndexError):
        pl.asarray(BOX)[np.int32(4)]


def test_lists_index_and_iteration_stops():
    x = pl.asarray(BOX)
    np.testing.assert_array_equal(x[[0, 2], [1, 1]], BOX[[0, 2], [1, 1]])
    assert x[[]].shape == (0, 5, 6)
    np.testing.assert_array_equal([np.asarray(row) for row in x], BOX)
    with pytest.raises(TypeError):
        iter(x[0, 0, 0])


@pytest.mark.result_rule
def test_scatter_with_duplicate_indices_is_deterministic():
    many = np.zeros(100_000, np.int64)
    add = lambda x, at: pl.index_put(x, at, 1, accumulate=True)  # noqa: E731
    assert_gives([100_000, 0], add, np.zeros(2, np.float32), many)
    assert_gives([5000], add, np.zeros(1, np.float16), many[:5000])
    assert_gives([99_999], pl.scatter, np.zeros(1, np.int64), many, np.arange(100_000))


@pytest.mark.parametrize(("rows", "width"), [(1, 67), (5, 32), (50, 17), (50, 67), (300, 256)])
def test_rows_add_up_in_order_whichever_task_owns_them(rows, width):
    generator = np.random.default_rng(0)
    at = generator.integers(-rows, rows, (3, 70))
    base, updates = (generator.random(s, np.float32) for s in [(rows, width), (3, 70, width)])
    expected = base.copy()
    np.add.at(expected, at, updates)
    assert_gives(expected, lambda *a: pl.index_put(*a, accumulate=True), base, at, updates)


@pytest.mark.result_rule
@pytest.mark.parametrize("length", LENGTHS)
def test_an_assignment_never_reads_what_it_has_written(length):
    def shift(x):
        x = x + 0
        x[1:] = x[:-1]
        x[:] = pl.flip(x)
        return x

    x = np.arange(length, dtype=np.float32)
    assert_gives(np.append(x[0], x[:-1])[::-1], shift, x)


def test_assignment_changes_no_other_tensor():
    x = pl.asarray(BOX)
    row = x[0]
    x[0] += 1
    np.testing.assert_array_equal(row, BOX[0])
    np.testing.assert_array_equal(x[0], BOX[0] + 1)


@pytest.mark.generated_kernels
def test_filling_through_a_mask_is_one_kernel():
    def clear(x):
        x = x * 2
        x[x > 50] = 0
        return x

    assert_gives(np.where(BOX > 25, 0, BOX * 2), clear, BOX)
    assert len(pl.jit(clear).profile(pl.asarray(BOX))) == 1


def test_sizes_that_depend_on_data_need_no_new_compile():
    positive = pl.jit(lambda x: x[x > 0] * 2)
    positive(pl.ones(5))
    compiles = pl.compile_count()
    for numbers in ([1, -1, 2, 0, 3], [0, 0, 0, 0, 0], [0, 0, 4, 0, 0]):
        x = np.float32(numbers)
        np.testing.assert_array_equal(positive(pl.asarray(x)), x[x > 0] * 2)
    assert pl.compile_count() == compiles


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("expected integers", lambda x: x[pl.ones(2)]),
        ("does not match", lambda x: x[pl.ones(5, dtype=pl.bool)]),
        ("do not broadcast", lambda x: x[[0, 1], [0, 1, 2]]),
        ("the step is 0", lambda x: x[::0]),
        ("does not broadcast", lambda x: pl.index_put(x, 0, pl.ones(7))),
        ("reduce is", lambda x: pl.put_along_axis(x, ROWS[:, None, None], 1, reduce="sum")),
        ("do not match", lambda x: pl.take_along_axis(x, ROWS)),
        ("out of range", lambda x: pl.masked_scatter(x, x > 100, pl.ones(18))),
        ("out of range", lambda x: pl.select_input([x, x], 2)),
        ("must be bool", lambda x: pl.masked_fill(x, x, 0)),
    ],
)
def test_bad_arguments_are_named(message, function):
    assert_refused(message, function, BOX)
