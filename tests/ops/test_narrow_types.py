"""The element types of up to eight bits, against ml_dtypes."""

import math

import ml_dtypes
import numpy as np
import pytest

import plait as pl
from plait._dtypes import FLOAT8, PACKED
from tests.support import cases
from tests.support.case_runs import as_list, draw

FLOATS = [*FLOAT8, *(name for name in PACKED if "float" in name)]
INTEGERS = [name for name in PACKED if "int" in name]

pytestmark = [pytest.mark.portable(one_in=32), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def every_value(name):
    return np.arange(2 ** PACKED.get(name, 8), dtype=np.uint8).view(getattr(ml_dtypes, name))


def bits(array):
    return np.asarray(array).view(np.uint8).tolist()


def boundaries(name, dtype):
    """Each value, each tie between two, the neighbours of both, and numbers out of range."""
    values = every_value(name).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    beyond = values[-1] * np.array([1.03, 1.0625, 1.07, 1.5, 2, 1e6, np.inf])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, beyond, -beyond, [-0.0]])
    points = points.astype(dtype)
    return np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_every_value_widens_exactly(name):
    values = every_value(name)
    expected = values.astype(np.float32)
    actual = np.asarray(pl.astype(pl.asarray(values), pl.float32))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_to_nearest_even(name, device):
    # ml_dtypes rounds float32's subnormal numbers up.
    points = boundaries(name, np.float32)
    points = points[(np.abs(points) >= 2.0**-126) | (points == 0)]
    with pl.use_device(device):
        actual = np.asarray(pl.astype(pl.asarray(points), name))
    expected = points.astype(actual.dtype).astype(np.float32)
    np.testing.assert_array_equal(actual.astype(np.float32), expected)
    assert (np.signbit(actual.astype(np.float32)) == np.signbit(expected)).all()


def test_a_double_is_rounded_once():
    narrow = pl.astype(pl.asarray(np.float64([1.0625, 1.0625 + 1e-12])), pl.float8_e4m3fn)
    assert narrow.tolist() == [1, 1.125]


@pytest.mark.parametrize("name", FLOATS)
def test_nan_stays_or_becomes_zero(name):
    (value,) = pl.astype(pl.asarray([math.nan]), name).tolist()
    assert math.isnan(value) if name in FLOAT8 else value == 0


@pytest.mark.parametrize("name", FLOATS)
def test_a_plain_number_has_the_bits_that_a_kernel_gives(name):
    values = every_value(name)
    for value in values[np.isfinite(values.astype(np.float64))][::7]:
        assert bits(pl.full((), float(value), dtype=name).reshape(1)) == bits([value])


@pytest.mark.parametrize("name", ["int2", "uint4", "float6_e2m3fn", "float8_e5m2"])
def test_moves_keep_the_bits(name):
    def move(xp, x):
        both = xp.concat([x.T, x.T[::-1]])
        picked = xp.take(both, xp.asarray([2, 0, 5]), axis=0)
        return xp.where(xp.asarray([[True], [False], [True]]), picked, both[:3]).reshape(-1)

    compiled = pl.jit(lambda x: move(pl, x))
    for rows in (17, 67, 0, 1):
        x = np.resize(every_value(name)[::-1], (rows, 3))
        assert bits(compiled(x)) == bits(move(np, x))


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float8_e5m2", "float4_e2m1fn"])
def test_comparisons_see_the_values(name):
    values = every_value(name)
    x, wide = pl.asarray(values), values.astype(np.float32)
    np.testing.assert_array_equal(x[:, None] <= x, wide[:, None] <= wide)
    np.testing.assert_array_equal(x == 0, wide == 0)
    np.testing.assert_array_equal(pl.isnan(x), np.isnan(wide))
    np.testing.assert_array_equal(pl.isinf(x), np.isinf(wide))


@pytest.mark.parametrize("name", ["uint4", "int2", "uint2"])
def test_integers_wrap_and_saturate(name):
    values = every_value(name)
    x, wide, limits = pl.asarray(values), values.astype(np.int32), pl.iinfo(name)
    expected = (wide[:, None] * wide + 1 - limits.min) % len(values) + limits.min
    np.testing.assert_array_equal(pl.astype(x[:, None] * x + 1, pl.int32), expected)
    assert pl.max(x).item() == limits.max
    assert pl.astype(pl.asarray([-99.0, math.nan, 99]), name).tolist() == [
        limits.min,
        0,
        limits.max,
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x,
        lambda x: x @ x,
        lambda x: x == 0.3,
        lambda x: x == pl.asarray(1.0),
        lambda x: pl.finfo(x.dtype),
        *(pl.exp, pl.abs, pl.sum, pl.max, pl.sort, pl.cumulative_sum, pl.softmax),
    ],
)
def test_narrow_floats_have_no_arithmetic(function):
    with pytest.raises(pl.ArgumentError, match=r"float8_e4m3fn|f8e4m3fn"):
        np.asarray(function(pl.asarray([1, 2], dtype=pl.float8_e4m3fn)))


@pytest.mark.parametrize("family", cases.by_family())
def test_every_operator_is_right_or_refuses(family):
    def results(case, arrays):
        return [np.asarray(y) for y in as_list(case.function(*map(pl.asarray, arrays)))]

    dtype = pl.float8_e4m3fn
    for case in cases.by_family()[family]:
        drawn = zip(draw(case, "float64"), case.arguments, strict=True)
        narrow = [
            x.astype(dtype) if isinstance(part, cases.Drawn) and not part.dtype else x
            for x, part in drawn
        ]
        wide = [x.astype(np.float64) if x.dtype == dtype else x for x in map(np.asarray, narrow)]
        with pl.use_device("reference"):
            try:
                actual = results(case, narrow)
            except (pl.ArgumentError, pl.UnsupportedError):
                continue
            for ours, exact in zip(actual, results(case, wide), strict=True):
                rounded = exact.astype(ours.dtype).astype(complex)
                np.testing.assert_allclose(
                    ours.astype(complex), rounded, 1e-5, 0, True, case.spelling
                )


def test_files(tmp_path):
    path = tmp_path / "weights.safetensors"
    pl.save_safetensors(path, {name: pl.asarray(every_value(name)) for name in FLOAT8})
    for name, tensor in pl.load_safetensors(path)[0].items():
        assert (tensor.dtype.name, bits(tensor)) == (name, bits(every_value(name)))
    with pytest.raises(pl.UnsupportedError, match="uint2"):
        pl.save_safetensors(path, {"x": pl.asarray(every_value("uint2"))})


def test_promotion_of_narrow_integers():
    assert pl.result_type(pl.int4, pl.uint4) == pl.int8
    assert pl.result_type(pl.int2, pl.uint2) == pl.int4
    assert pl.result_type(pl.uint2, pl.uint8) == pl.uint8


@pytest.mark.parametrize("name", ["uint2", "float8_e5m2", "float4_e2m1fn"])
def test_dlpack_refuses_them(name):
    with pytest.raises(BufferError, match=name):
        pl.asarray(every_value(name)).__dlpack__()


def test_printing():
    x = pl.asarray([0.5, -6], dtype=pl.float4_e2m1fn)
    assert repr(x) == "Tensor([ 0.5, -6. ], dtype=float4_e2m1fn)"
    assert pl.astype(x, "string").tolist() == ["0.5", "-6.0"]
