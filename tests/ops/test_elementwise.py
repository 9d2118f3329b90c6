"""Edge cases of the elementwise operators, on both devices, lazily and under jit."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import plait as pl
from tests.support.cases import Drawn, numpy_type

pytestmark = pytest.mark.portable(one_in=32)

nan, inf = np.nan, np.inf
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-42, 3e38, inf, -inf, nan]


def results(function, *arrays):
    """The function's values, four ways, at lengths that run both vector and tail code."""
    compiled = pl.jit(function)
    lengths = (1, 17, 67) if len(arrays[0]) <= 17 else (len(arrays[0]),)
    for length in lengths:
        tensors = [pl.asarray(np.resize(array, length)) for array in arrays]
        yield np.asarray(compiled(*tensors))
    yield np.asarray(function(*tensors))
    with pl.use_device("reference"):
        yield np.asarray(function(*tensors))


def check(function, arrays, expected, tolerance=0.0):
    expected = np.asarray(expected)
    for actual in results(function, *arrays):
        wanted = np.resize(expected, actual.shape)
        assert actual.dtype == wanted.dtype
        if tolerance:
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=1e-44)
        else:
            assert repr(actual.tolist()) == repr(wanted.tolist())


def f32(*values):
    return np.array(values, np.float32)


def pairs(values, dtype):
    return list(np.array(list(itertools.product(values, values)), dtype).T)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(
    ("function", "arrays", "expected"),
    [
        (pl.maximum, [f32(nan, 3), f32(2, nan)], f32(nan, nan)),
        (pl.minimum, [f32(nan, 3), f32(2, nan)], f32(nan, nan)),
        (pl.relu, [f32(nan, -inf, 2)], f32(nan, 0, 2)),
        (pl.clip, [f32(nan, 1, 1, 5), f32(0, nan, 0, 0), f32(2, 2, nan, 2)], f32(nan, nan, nan, 2)),
        (pl.exp, [f32(-inf)], f32(0)),
        (lambda x: x * 0, [f32(inf, nan, -3)], f32(nan, nan, -0.0)),
        (lambda x: pl.log(pl.exp(x)), [f32(120)], f32(inf)),
        (pl.tanh, [f32(200, -200)], f32(1, -1)),
        (pl.sigmoid, [f32(-200, 200, nan)], f32(0, 1, nan)),
        (pl.softplus, [f32(150, -inf)], f32(150, 0)),
        (pl.elu, [f32(200, -inf)], f32(200, -1)),
        (pl.round, [f32(0.5, 1.5, 2.5, -2.5)], f32(0, 2, 2, -2)),
        (lambda x: x * (1 / 3), [f32(3)], f32(1)),
        (pl.nan_to_num, [np.float16([nan, inf, -inf])], np.float16([0, 65504, -65504])),
        (lambda x: (x + x).astype("int16"), [np.uint8([200])], np.int16([144])),
        (lambda x: x << 40, [np.int32([1])], np.int32([0])),
        (lambda x: x / 256, [np.uint8([128])], f32(0.5)),
        (lambda x: x**-1, [np.int32([1, -1, 2])], np.int32([1, -1, 0])),
        (lambda x: 3**x, [np.int64([39, 0])], np.int64([3**39, 1])),
        (lambda x: 10.0**x, [np.float64([2, 15, 0])], np.float64([100, 1e15, 1])),
        (lambda x: 10.0**x, [f32(2, 7, 0)], f32(100, 1e7, 1)),
        (pl.log2, [2.0 ** np.arange(-60, 60)], np.arange(-60.0, 60)),
        (pl.log2, [np.float32(2.0 ** np.arange(-60, 60))], np.arange(-60, 60, dtype="float32")),
        (pl.log10, [np.float32(10.0 ** np.arange(-37, 39))], np.arange(-37, 39, dtype="float32")),
        (pl.log10, [np.float64([1, 10, 1000, 1e15])], np.float64([0, 1, 3, 15])),
        (pl.cbrt, [f32(27, -8, 1000, 1)], f32(3, -2, 10, 1)),
        (pl.cbrt, [np.arange(-50.0, 50) ** 3], np.arange(-50.0, 50)),
        (pl.hypot, [f32(3, 5, 8), f32(4, 12, 15)], f32(5, 13, 17)),
        (pl.cos, [f32(0)], f32(1)),
        (pl.cosh, [f32(0)], f32(1)),
    ],
)
def test_exact_results(function, arrays, expected):
    check(function, arrays, expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("trunc_divide", -2), ("floor_divide", -3), ("remainder", 3), ("fmod", -1)],
)
def test_integer_division_keeps_its_sign_rule_and_never_traps(name, expected):
    lowest = np.iinfo(np.int64).min
    overflowed = lowest if "divide" in name else 0
    operands = [np.int64([-9, 5, lowest]), np.int64([4, 0, -1])]
    check(getattr(pl, name), operands, np.int64([expected, 0, overflowed]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("name", ["copysign", "nextafter", "remainder", "fmod", "floor_divide"])
def test_exact_functions_of_special_values(name, dtype):
    x, y = pairs([*SPECIAL, 0.1], dtype)
    expected = getattr(np, name)(x, y)
    if name == "floor_divide":  # The array API standard prefers infinity to NumPy's NaN.
        expected = np.where(np.isinf(x), x / y, expected)
    if name == "nextafter":  # Between the two zeros, NumPy's float16 keeps the first.
        expected = np.where(x == y, y, expected)
    check(getattr(pl, name), [x, y], expected)


@pytest.mark.parametrize("name", ["pow", "atan2", "hypot", "logaddexp"])
def test_float64_functions_of_special_values(name):
    x, y = pairs(SPECIAL, np.float64)
    check(getattr(pl, name), [x, y], getattr(np, name)(x, y), 1e-15)


def test_erfinv_keeps_its_digits_in_float64():
    x = np.concatenate([np.linspace(-1, 1, 41), 1 - 0.1 ** np.arange(17), [1e-300, 2, nan]])
    check(pl.erfinv, [x], special.erfinv(x), 2e-15)


def test_bfloat16_steps_by_its_own_spacing():
    x, y = np.array([[1, -1, 0], [2, 2, -1]], ml_dtypes.bfloat16)
    check(pl.nextafter, [x, y], np.array([1 + 2**-7, 2**-8 - 1, -(2.0**-133)], x.dtype))


@pytest.mark.result_rule
@pytest.mark.parametrize(
    ("function", "at", "slopes"),
    [
        (pl.relu, 0, [0, 0]),
        (pl.abs, 0, [0, 0]),
        (pl.sign, 0, [0]),
        (pl.sigmoid, 0, [0.25, 0, -0.125]),
        (pl.silu, 0, [0.5, 0.5]),
        (pl.softplus, 0, [0.5, 0.25, 0]),
        (pl.softplus, 150, [1, 0]),
        (pl.gelu, 0, [0.5, np.sqrt(2 / np.pi)]),
        (lambda x: pl.gelu(x, "tanh"), 0, [0.5, np.sqrt(2 / np.pi)]),
        (pl.leaky_relu, 0, [0.01]),
        (pl.elu, 200, [1, 0]),
        (lambda x: pl.elu(x, 2), 0, [2, 2]),
        (lambda x: pl.maximum(x, 3), 3, [0.5]),
        (lambda x: pl.minimum(3, x), 3, [0.5]),
        (lambda x: pl.clip(x, 1, 2), 1, [1]),
        (lambda x: pl.clip(x, 1, 2), 3, [0]),
        (lambda x: x**0, 0, [0, 0]),
        (lambda x: x**1, 0, [1, 0, 0]),
        (lambda x: x**4, -1, [-4, 12]),
        (lambda x: 0**x, 2, [0]),
        (lambda x: x % 2, 4, [1]),
        (lambda x: x // 2, 4, [0]),
        (lambda x: pl.logaddexp(x, 1), 1, [0.5, 0.25]),
        (lambda x: pl.abs(pl.complex(x, 0)), 0, [0]),
        (pl.sqrt, 0, [inf]),
    ],
)
def test_derivatives_at_zeros_and_ties(function, at, slopes):
    for slope in slopes:
        function = pl.grad(function)
        assert np.asarray(function(pl.asarray(np.float32(at)))) == pytest.approx(slope, abs=1e-6)


def test_a_complex_gradient_points_uphill():
    z = np.complex64(3 + 4j)
    assert np.asarray(pl.grad(lambda z: pl.real(z * z))(pl.asarray(z))) == np.conj(2 * z)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("int8", "uint8", "int16"),
        ("int64", "uint32", "int64"),
        ("int4", "uint8", "int16"),
        ("int4", "int8", "int8"),
        ("bool", "uint16", "uint16"),
        ("int64", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("float64", "complex64", "complex128"),
        ("bfloat16", "complex64", "complex64"),
        ("int8", 1, "int8"),
        ("bool", 1, "int64"),
        ("int64", 0.5, "float32"),
        ("float16", 0.5, "float16"),
        ("float64", 1j, "complex128"),
        ("int8", 1j, "complex64"),
    ],
)
def test_promotion(first, second, expected):
    x = pl.asarray(np.ones(2, numpy_type(first)))
    y = pl.asarray(np.ones((), numpy_type(second))) if isinstance(second, str) else second
    assert (x + y).dtype == (y * x).dtype == numpy_type(expected)
    assert pl.result_type(x.dtype, y) == numpy_type(expected)


def test_facts_about_types():
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64):
        for fact in ("bits", "eps", "max", "min", "smallest_normal"):
            assert getattr(pl.finfo(dtype), fact) == getattr(ml_dtypes.finfo(dtype), fact)
    assert pl.finfo(pl.complex64).dtype == pl.float32
    assert (pl.iinfo(pl.int4).min, pl.iinfo(pl.uint64).max) == (-8, 2**64 - 1)
    assert pl.can_cast(pl.uint8, pl.int16)
    assert not pl.can_cast(pl.int8, pl.uint64)
    assert not pl.can_cast(pl.int64, pl.float32)
    assert pl.isdtype(pl.bfloat16, ("integral", "real floating"))
    assert not pl.isdtype(pl.bool, ("numeric", pl.int8))


def test_kinds_may_nest_to_any_depth():
    kind = "bool"
    for _ in range(300_000):
        kind = (kind,)
    assert pl.isdtype(pl.bool, kind)
    assert not pl.isdtype(pl.int8, kind)


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda x: x + 256, "uint8", "add: 256 does not fit uint8"),
        (lambda x: x * -1, "uint64", "-1 does not fit uint64"),
        (lambda x: x + x.astype("int64"), "uint64", "uint64 and int64"),
        (lambda x: x - x, "bool", "subtract: not defined for bool"),
        (lambda x: x & x, "float32", "bitwise_and: not defined for float32"),
        (lambda x: x > x, "complex64", "greater: not defined for complex64"),
        (pl.erf, "complex64", "erf: not defined for complex64"),
        (lambda x: x.astype("float32"), "complex64", "imaginary"),
        (pl.exp, "string", "exp: not defined for string"),
        (lambda x: x == 1, "string", "string and int64"),
        (lambda x: pl.where(x, x, x), "int8", "must be bool"),
        (lambda x: operator.iadd(x, 0.5), "int32", "i32"),
        (lambda x: pl.gelu(x, "fast"), "float32", "approximate"),
    ],
)
def test_mistakes_are_reported_when_the_operator_is_built(function, dtype, message):
    with pytest.raises(pl.ArgumentError, match=message):
        function(pl.asarray(np.ones(2, numpy_type(dtype))))


def test_operators_in_place_and_on_foreign_operands():
    x = alias = pl.asarray(f32(1, 2))
    before = x + 0
    x *= np.float64([2, 3])
    assert x is alias
    assert (np.asarray(x).tolist(), np.asarray(before).tolist()) == ([2, 6], [1, 2])
    assert isinstance(f32(1, 2) - x, pl.Tensor)
    assert operator.eq(x, None) is False
    with pytest.raises(TypeError):
        x + object()


def cast_through(*names):
    def cast(x):
        for name in names:
            x = pl.astype(x, numpy_type(name))
        return x

    return cast


@pytest.mark.parametrize(
    ("values", "names", "expected"),
    [
        (f32(1.0004, 2049, 70000), ("float16", "float32"), [1, 2048, inf]),
        (f32(0.7, 1.5), ("int32", "bool"), [False, True]),
        (f32(nan, 1e30, -3.5), ("int32",), [0, 2**31 - 1, -3]),
        (f32(nan, 1e30, -3.5), ("uint8",), [0, 255, 0]),
        (f32(nan, 1e30, -3.5, -9), ("int4",), [0, 7, -3, -8]),
        (np.int32([8, -9, 23]), ("int4", "int32"), [-8, 7, 7]),
        (np.complex64([0, 1j, 2]), ("bool",), [False, True, True]),
        (f32(0.1, -3, 1e20, nan), ("string",), ["0.1", "-3.0", "1e+20", "nan"]),
        (np.int64([-(2**63), 7]), ("string", "int64"), [-(2**63), 7]),
        (np.complex64([1 - 2.5j, 3j]), ("string",), ["(1-2.5j)", "3j"]),
        (np.complex64([1 - 2.5j, 3j, 4]), ("string", "complex64"), [1 - 2.5j, 3j, 4]),
        (np.array([" +1e3 ", "-inf", "1e999"], "T"), ("float64",), [1000, -inf, inf]),
        (np.array(["", "0"], "T"), ("bool", "string"), ["False", "True"]),
    ],
)
def test_casts(values, names, expected):
    check(cast_through(*names), [values], np.array(expected, numpy_type(names[-1])))


@pytest.mark.parametrize("text", ["", "1.5", "256", "-1", "7 7"])
def test_a_string_that_is_not_such_a_number_is_an_error(text):
    with pytest.raises(pl.ArgumentError, match="is not a number of type uint8"):
        np.asarray(pl.asarray(np.array([text], "T")).astype("uint8"))


def test_strings_compare_and_outlive_their_sources():
    words = np.array(["b", "", "é", "a" * 50], "T")
    check(lambda x: x < "b", [words], [False, True, False, True])
    check(
        lambda x: pl.where(x == "b", pl.asarray("z" * 40), x),
        [words],
        np.array(["z" * 40, *words[1:]], "T"),
    )


@pytest.mark.parametrize("function", [operator.add, operator.mul, operator.floordiv, operator.xor])
def test_int4_wraps_at_each_step(function):
    x, y = pairs(range(-8, 8), np.int8)
    narrow = [x.astype(ml_dtypes.int4), y.astype(ml_dtypes.int4)]
    check(lambda x, y: function(x, y).astype("int8"), narrow, function(x, y) << 4 >> 4)


def test_complex_edge_cases():
    z = np.complex64([3e30 + 4e30j, 1e-30j, -4, complex(-4, -0.0)])
    check(pl.abs, [z], f32(5e30, 1e-30, 4, 4), 3e-7)
    check(lambda z: z / z, [z], np.ones(4, np.complex64), 3e-7)
    check(pl.sqrt, [z], np.sqrt(z), 3e-7)
    check(lambda z: z**4, [np.complex64([1j, 0])], np.complex64([1, 0]), 1e-30)
    check(pl.sign, [np.complex64([0, -2j])], np.complex64([0, -1j]), 1e-30)
    tiny = np.complex128([1e-20 + 1e-20j])
    check(lambda z: pl.log1p(pl.expm1(z)), [tiny], tiny, 1e-15)


@pytest.mark.parametrize("dtype", ["complex64", "int4", "string"])
@pytest.mark.parametrize("shape", [(3, 5), (1, 1), (2, 0)])
def test_lowered_types_pass_through_views_and_control_flow(dtype, shape):
    def rearranged(x):
        twice = pl.concat([x, pl.flip(x, axis=1)]).T
        return pl.cond(pl.all(x == x), lambda y: pl.flip(y, axis=0), lambda y: y, twice)

    x = Drawn(shape).draw(dtype, np.random.default_rng(0))
    expected = np.concatenate([x, x[:, ::-1]]).T[::-1].tolist()
    for device, function in itertools.product(
        ["cpu", "reference"], [rearranged, pl.jit(rearranged)]
    ):
        with pl.use_device(device):
            assert np.asarray(function(pl.asarray(x))).tolist() == expected
