"""The result rules of docs/numerics.md."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from scipy import special

import plait
from tests.support.checks import kernels
from tests.support.onnx_graphs import build, evaluate, load, run

pytestmark = pytest.mark.portable(one_in=1)

NAN, INF = np.nan, np.inf
LOWEST = float(np.finfo(np.float32).min)
INT64_MIN = np.iinfo(np.int64).min


def f32(values):
    return np.asarray(values, np.float32)


def one(name, *constants, **attributes):
    return lambda op, *inputs: op(name, *inputs, *constants, **attributes)


def casts(*types):
    def definition(op, x):
        for name in types:
            x = op("Cast", x, to=getattr(TensorProto, name))
        return x

    return definition


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.fixture(params=["symbolic", "static", "constant", "reference"])
def compute(request):
    if request.param == "reference":
        return partial(evaluate, device="reference")
    return partial(evaluate, given=request.param)


ELEMENTWISE = {
    "max NaN": (one("Max"), f32([NAN, 3]), f32([2, NAN]), f32([NAN, NAN])),
    "min NaN": (one("Min"), f32([NAN, 3]), f32([2, NAN]), f32([NAN, NAN])),
    "relu NaN": (one("Relu"), f32([NAN, -1, 2]), f32([NAN, 0, 2])),
    "clip NaN": (one("Clip", 0.0, 1.0), f32([NAN, -1, 2]), f32([NAN, 0, 1])),
    "clip by NaN": (one("Clip", NAN, 1.0), f32([0, 2]), f32([NAN, NAN])),
    "exp": (one("Exp"), f32([-INF, 0, INF, -200]), f32([0, 1, INF, 0])),
    "times zero": (one("Mul", 0.0), f32([INF, NAN, -3]), f32([NAN, NAN, -0.0])),
    "log of exp": (lambda op, x: op("Log", op("Exp", x)), f32([120]), f32([INF])),
    "tanh": (one("Tanh"), f32([200, -200, -0.0]), f32([1, -1, -0.0])),
    "erf": (one("Erf"), f32([200, -4, -0.0]), f32([1, -1, -0.0])),
    "sigmoid": (one("Sigmoid"), f32([-200, 200]), f32([0, 1])),
    "softplus": (one("Softplus"), f32([150, -200]), f32([150, 0])),
    "gelu": (one("Gelu"), f32([3e38, -100]), f32([3e38, -0.0])),
    "half cast": (casts("FLOAT16", "FLOAT"), f32([1.0004, 2049, 70000]), f32([1, 2048, INF])),
    "bfloat cast": (casts("BFLOAT16", "FLOAT"), f32([257, 259, NAN]), f32([256, 260, NAN])),
    "one rounding": (casts("FLOAT16", "FLOAT"), np.float64([2049 + 1e-9]), f32([2050])),
    "bool cast": (casts("INT32", "BOOL"), f32([0.7, 1.5]), np.array([False, True])),
    "int32 cast": (casts("INT32"), f32([NAN, 1e30, -3.5]), np.int32([0, 2**31 - 1, -3])),
    "uint8 cast": (casts("UINT8"), f32([NAN, 1e30, -3.5]), np.uint8([0, 255, 0])),
    "shift": (
        one("BitShift", direction="LEFT"),
        np.int32([1, 1, 1]),
        np.int32([40, -1, 4]),
        np.int32([0, 0, 16]),
    ),
    "round": (one("Round"), f32([0.5, 1.5, 2.5, -2.5]), f32([0, 2, 2, -2])),
    "wrap": (lambda op, x: casts("INT16")(op, op("Add", x, x)), np.uint8([200]), np.int16([144])),
    "divide": (
        one("Div"),
        np.int64([-9, 5, INT64_MIN]),
        np.int64([4, 0, -1]),
        np.int64([-2, 0, INT64_MIN]),
    ),
    "remainder": (
        one("Mod"),
        np.int64([-9, 5, INT64_MIN]),
        np.int64([4, 0, -1]),
        np.int64([3, 0, 0]),
    ),
    "fmod": (one("Mod", fmod=1), np.int32([-9, 9]), np.int32([4, -4]), np.int32([-1, 1])),
    "integer power": (
        one("Pow"),
        np.int64([3, 2, -1]),
        np.int64([39, -1, -3]),
        np.int64([3**39, 0, -1]),
    ),
    "every digit": (one("Mul", 1 / 3), f32([3]), f32([1])),
    "true division": (one("Div", 3.0), f32([5, 7, 10]), f32([5, 7, 10]) / f32(3)),
}


@pytest.mark.parametrize("length", [1, 17, 67])
@pytest.mark.parametrize("rule", ELEMENTWISE)
def test_elementwise_rule(compute, rule, length):
    definition, *arrays = ELEMENTWISE[rule]
    *inputs, expected = (np.resize(array, length) for array in arrays)
    assert_same(compute(definition, *inputs), expected)


@pytest.mark.parametrize("rule", ELEMENTWISE)
def test_elementwise_rule_in_the_epilogue_of_a_contraction(rule):
    definition, *arrays = ELEMENTWISE[rule]
    *inputs, expected = (np.resize(array, (7, 19)) for array in arrays)

    def fused(op, x, *others):
        is_true = casts("BOOL")(op, op("MatMul", x, np.ones((2, 19), np.float32)))
        value = definition(op, *others)
        return op("Where", is_true, value, value)

    assert_same(evaluate(fused, np.ones((7, 2), np.float32), *inputs), expected)


@pytest.mark.parametrize("name", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length", [1, 17, 67])
def test_nan_reaches_a_reduction_from_every_position(compute, name, axis, length):
    x = np.where(np.eye(length), NAN, 1).astype(np.float32)
    assert np.isnan(compute(one(name, [axis]), x)).all()


def test_argmax_takes_the_first_nan_and_else_the_first_tie(compute):
    assert compute(one("ArgMax"), f32([1, 6, NAN, 9, NAN])) == 2
    assert compute(one("ArgMin"), f32([1, 6, NAN, 9, NAN] * 14)) == 2
    assert compute(one("ArgMin"), f32([5, 2, 7, 2])) == 1


def test_softmax_survives_a_block_of_minus_infinity(compute):
    assert_same(compute(one("Softmax"), f32([-INF] * 38 + [0, 0])), f32([0] * 38 + [0.5, 0.5]))


def spelled_attention(op, query, key, value, mask, filter_nan=False):
    scores = op("Add", op("MatMul", query, op("Transpose", key, perm=[0, 1, 3, 2])), mask)
    weights = op("Softmax", scores)
    if filter_nan:
        weights = op("Where", op("IsNaN", weights), 0.0, weights)
    return op("MatMul", weights, value)


def attention_inputs(keys, fill):
    random = np.random.default_rng(keys)
    query, key, value = (f32(random.normal(size=(1, 2, n, 8))) for n in (3, keys, keys))
    mask = np.zeros((3, keys), np.float32)
    mask[1] = fill
    mask[2, :-1] = fill
    return query, key, value, mask


@pytest.mark.parametrize("keys", [2, 17, 300])
@pytest.mark.parametrize(
    ("definition", "fill", "meaning"),
    [
        (spelled_attention, -INF, "nan"),
        (spelled_attention, LOWEST, "mean"),
        (partial(spelled_attention, filter_nan=True), -INF, "zeros"),
        (one("Attention"), -INF, "zeros"),
        (one("Attention"), LOWEST, "mean"),
    ],
)
def test_a_fully_masked_row_keeps_its_meaning(compute, definition, fill, meaning, keys):
    inputs = attention_inputs(keys, fill)
    value = inputs[2]
    result = compute(definition, *inputs)
    expected = {"nan": NAN, "zeros": 0, "mean": value.mean(axis=2)}[meaning]
    np.testing.assert_allclose(result[:, :, 1], np.broadcast_to(expected, (1, 2, 8)), atol=1e-6)
    np.testing.assert_allclose(result[:, :, 2], value[:, :, -1], atol=1e-6)


@pytest.mark.parametrize("poisoned", range(3))
@pytest.mark.parametrize("poison", [NAN, INF])
@pytest.mark.parametrize(
    "definition", [spelled_attention, partial(spelled_attention, filter_nan=True), one("Attention")]
)
def test_fused_attention_neither_hides_nor_spreads_a_nan(gpu, definition, poison, poisoned):
    inputs = attention_inputs(130, -INF)
    inputs[poisoned][0, 0, 0, 0] = poison
    feed = dict(zip("qkvm", inputs, strict=True))
    proto = build(definition, *((name, x.dtype, x.shape) for name, x in feed.items()))
    assert gpu == "ascend" or kernels(load(proto), feed) == ["attention"]
    expected = run(load(proto, device="reference"), **feed)
    np.testing.assert_allclose(run(load(proto), **feed), expected, atol=1e-5)


def test_variance_does_not_cancel(compute):
    result = compute(
        one("LayerNormalization", np.ones(4, np.float32)), f32([50000, 50002, 50004, 50006])
    )
    np.testing.assert_allclose(result, [-1.341639, -0.447213, 0.447213, 1.341639], atol=1e-6)


@pytest.mark.slow_on_mocks
@pytest.mark.parametrize("shape", [[2**29], [2**15, 2**14], [2**27, 4]])
def test_long_sums_are_blocked(shape):
    assert evaluate(lambda op, x: op("ReduceSum", op("Expand", x, shape)), f32([1])) == 2**29


@pytest.mark.slow_on_mocks
def test_a_long_dot_product_is_blocked():
    def definition(op, x):
        return op("MatMul", op("Expand", x, [1, 2**25]), op("Expand", x, [2**25, 2]))

    assert (evaluate(definition, f32([1])) == 2**25).all()


@pytest.mark.parametrize(("dtype", "count"), [(np.float16, 5000), (ml_dtypes.bfloat16, 4992)])
def test_half_types_accumulate_in_float32(compute, dtype, count):
    ones = np.ones((2, count), dtype)
    assert (compute(one("ReduceSum", [1]), ones) == count).all()
    assert (compute(one("MatMul"), ones, ones.T) == count).all()
    assert (compute(one("CumSum", 1), ones)[:, -1] == count).all()


@pytest.mark.slow_on_mocks
def test_a_long_cumulative_sum_keeps_growing():
    assert evaluate(one("CumSum", 0), np.ones(20_000_000, np.float32))[-1] == 20_000_000


@pytest.mark.parametrize(
    ("dtype", "value"), [(np.int32, 1_000_000), (np.int8, -100), (np.uint8, 255)]
)
def test_an_integer_mean_does_not_wrap(compute, dtype, value):
    assert compute(one("ReduceMean"), np.full(3000, value, dtype)) == value


def test_a_scale_on_the_keys_stays_on_the_keys(compute):
    def definition(op, query, key):
        scaled = op("Mul", op("Transpose", key), np.float16(1000))
        return op("MatMul", op("Softmax", op("MatMul", query, scaled)), query)

    query = np.full((3, 4), 100, np.float16)
    np.testing.assert_allclose(
        compute(definition, query, np.full((3, 4), 1e-4, np.float16)), query, rtol=1e-3
    )


def test_integer_products_are_exact(compute):
    def definition(op, x, y):
        return op("MatMul", casts("INT32")(op, x), casts("INT32")(op, y))

    result = compute(definition, np.full((3, 64), 255, np.uint8), np.full((64, 17), 127, np.int8))
    assert (result == 2072640).all()


def test_empty_tensors_work(compute):
    assert_same(
        compute(one("MatMul"), f32(np.zeros((3, 0))), f32(np.zeros((0, 2)))), f32(np.zeros((3, 2)))
    )
    assert_same(compute(one("ReduceSum", [1]), f32(np.zeros((2, 0)))), f32([[0], [0]]))
    assert compute(one("Softmax"), f32(np.zeros((0, 5)))).shape == (0, 5)
    assert compute(one("ReduceSum"), np.zeros((2**30, 2**10, 0), np.float32)) == 0


def test_unused_lanes_stay_out_of_a_reduction(compute):
    assert compute(one("ReduceMax"), np.full(37, -5, np.int8)) == -5
    assert compute(one("ReduceProd"), np.full(37, -1, np.int32)) == -1


@pytest.mark.parametrize("order", [(1, 3, 2), (2, 3, 1), (3, 2, 1)])
def test_a_symbolic_size_may_turn_out_to_broadcast(order):
    model = load(build(one("Add", np.ones((3, 2), np.float32)), ("x", "f4", ["N", 2])))
    for rows in order:
        x = np.ones((rows, 2), np.float32)
        if rows == 2:
            with pytest.raises(plait.ArgumentError, match=r"f32\[N, 2\] and f32\[3, 2\].*N = 2"):
                model(x=x)
        else:
            assert_same(run(model, x=x), f32(np.full((3, 2), 2)))


def test_the_error_of_gelu_is_small_beside_its_operand():
    x = np.linspace(-20, 20, 20000, dtype=np.float32)
    error = np.abs(np.asarray(plait.gelu(x)) - x * special.ndtr(np.float64(x)))
    assert (error <= 2e-7 * np.abs(x)).all()


def test_offsets_pass_two_to_the_31():
    table = np.zeros((65537, 32768), np.uint8)  # Its pages take no memory until written.
    table[65536] = 7
    assert (evaluate(one("Gather"), table, np.int64([65536])) == 7).all()
    assert (evaluate(one("Slice", [65536], [65537]), table) == 7).all()


def test_negative_indices_wrap(compute):
    assert_same(compute(one("Gather"), f32([10, 20, 30, 40]), np.int64([-1, -4])), f32([40, 10]))


@pytest.mark.parametrize("index", [4, -5, 2**62, INT64_MIN])
@pytest.mark.parametrize("length", [1, 17])
@pytest.mark.parametrize("name", ["Gather", "GatherElements"])
def test_an_index_out_of_range_raises(compute, name, length, index):
    indices = np.int64([0] * (length - 1) + [index])
    with pytest.raises(
        plait.ArgumentError, match=rf"index {index} is out of range.*size 4.*{name}_0"
    ):
        compute(one(name), f32([10, 20, 30, 40]), indices)


def test_an_index_is_checked_even_if_its_element_is_sliced_away(compute):
    def definition(op, x, indices):
        return op("Slice", op("Neg", op("Gather", x, indices)), [0], [1])

    with pytest.raises(plait.ArgumentError, match="index 9 is out of range"):
        compute(definition, f32([1, 2, 3]), np.int64([0, 9]))


def test_any_index_into_an_empty_axis_raises(compute):
    with pytest.raises(plait.ArgumentError, match="index 0 is out of range"):
        compute(one("Gather"), f32(np.zeros((0, 5000))), np.int64([0, 0]))


def test_outputs_own_their_memory():
    model = load(build(lambda op, x: x, ("x", "f4", ["n"])))
    x = f32([1, 2, 3])
    first = run(model, x=x)
    x[:] = 0
    run(model, x=x)
    del model
    assert_same(first, f32([1, 2, 3]))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_a_large_integer_is_rounded_once_to_a_half_type(compute, dtype):
    """Each is a tie or next to one, and float64 would round the latter to the tie."""
    pairs = [(2**n, 2 ** (n - 7)) for n in (30, 52, 53, 54, 62, 63) if 2**n < np.iinfo(dtype).max]
    # The half steps above a power of two, an offset from there, and the steps that it rounds to.
    places = [(1, -1, 0), (1, 0, 0), (1, 1, 1), (3, -1, 1), (3, 0, 2), (3, 1, 2)]
    x, expected = zip(
        *(
            (sign * (power + halves * step // 2 + offset), sign * (power + steps * step))
            for sign in ((1, -1) if dtype == np.int64 else (1,))
            for power, step in pairs
            for halves, offset, steps in places
        ),
        strict=True,
    )
    assert compute(casts("BFLOAT16", "DOUBLE"), np.array(x, dtype)).tolist() == list(expected)
