"""Each row of the Ascend backend's table is called, and computes what the CPU does."""

import re

import numpy as np
import pytest

import plait as pl
from tests.support import ROOT, cann
from tests.support.against_cpu import results_on
from tests.support.case_runs import as_list, assert_close, widened, with_symbolic_sizes
from tests.support.listed_names import LISTED

pytestmark = pytest.mark.needs_device("ascend")

SOURCE = ROOT / "src" / "backends" / "ascend"
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.uniform(0.1, 0.9, (2, 4, 6)).astype(np.float32)
SIGNED = X - 0.5
WHOLE = np.int32(SIGNED * 40)
DIVISORS = np.int32(Y * 9) - 4
IMAGES = RANDOM.standard_normal((2, 4, 7, 8), np.float32)
FILTERS = RANDOM.standard_normal((6, 2, 3, 3), np.float32)
ROWS = np.array([3, -1, 0])
COLUMNS = np.int64([[5, 0, -3]] * 4)
KEY = np.uint32([1, 2])


def slope(function):
    """The gradient for the first argument."""
    return pl.grad(lambda *arguments: pl.sum(pl.sin(function(*arguments))))


def assigned(x, where, values):
    x = x + 0
    x[where] = values
    return x


def convolve(x, weight, bias=None):
    return pl.conv2d(x, weight, bias, stride=2, padding=(1, (0, 1)), groups=2)


def attend(x):
    return pl.scaled_dot_product_attention(x, x * 2, x + 1, scale=0.3)


def normalize(x):
    return pl.batch_norm(x, None, None, training=True)


def put(reduce):
    return (lambda x, i, y: pl.put_along_axis(x, i, y, axis=1, reduce=reduce), X, COLUMNS, Y[:, :3])


FUNCTIONS = "abs exp log log1p sqrt ceil floor round sin cos tan asin acos atan sinh cosh tanh"
FUNCTIONS += " asinh atanh sigmoid erf erfinv relu"
# By Plait's operation and CANN's operator: a function and its arguments.
CASES = {
    **{f"{name} {name.capitalize()}": (getattr(pl, name), X) for name in FUNCTIONS.split()},
    "acosh Acosh": (pl.acosh, X + 1),
    "negate Neg": (pl.negative, WHOLE),
    "cast Cast": (lambda x: pl.astype(x, pl.uint8), np.float32([np.nan, 1e30, -3.5, 7.9])),
    "add Convolution": (convolve, IMAGES, FILTERS, X[0]),
    "add SiluBackward": (slope(pl.silu), SIGNED),
    "add LeakyReluBackward": (slope(lambda x: pl.leaky_relu(x, 0.2)), SIGNED),
    "add Add": (pl.add, X, Y[0]),
    "subtract Sub": (pl.subtract, X, Y),
    "multiply Silu": (pl.silu, SIGNED),
    "multiply SigmoidBackward": (slope(pl.sigmoid), SIGNED),
    "multiply Mul": (pl.multiply, X, Y),
    "divide Mean": (lambda x: pl.mean(x, axis=0), X),
    "divide Div": (pl.divide, X, Y),
    "divide DivMod": (pl.trunc_divide, WHOLE, DIVISORS),
    "floor_divide FloorDivide": (pl.floor_divide, WHOLE, DIVISORS),
    "power PowTensorTensor": (pl.pow, X, Y),
    "maximum Maximum": (pl.maximum, X, Y),
    "minimum Minimum": (pl.minimum, X, Y),
    "equal EqTensor": (pl.equal, WHOLE % 3, DIVISORS),
    "less GtTensor": (lambda x: x > 0.5, X),
    "less LtTensor": (pl.less, X, Y),
    "less_equal GeTensor": (lambda x: x >= 0, np.float32(DIVISORS)),
    "less_equal LeTensor": (pl.less_equal, WHOLE % 3, DIVISORS),
    "not NeTensor": (pl.not_equal, WHOLE % 3, DIVISORS),
    "not LogicalNot": (pl.logical_not, X > Y),
    "not BitwiseNot": (pl.bitwise_invert, WHOLE),
    **{
        f"{name} Logical{name.capitalize()}": (getattr(pl, f"logical_{name}"), X > Y, X > 0.5)
        for name in ("and", "or", "xor")
    },
    **{
        f"{name} Bitwise{name.capitalize()}Tensor": (
            getattr(pl, f"bitwise_{name}"),
            WHOLE,
            DIVISORS,
        )
        for name in ("and", "or", "xor")
    },
    "select LeakyRelu": (lambda x: pl.leaky_relu(x, 0.2), SIGNED),
    "select NanToNum": (pl.nan_to_num, np.float32([np.nan, -np.inf, 2, np.inf])),
    "select Triu": (lambda x: pl.triu(x, k=-1), IMAGES),
    "select SWhere": (pl.where, X > Y, X, Y),
    "reduce_add ReduceSum": (lambda x: pl.sum(x, axis=(0, 2)), IMAGES),
    "reduce_maximum Amax": (lambda x: pl.max(x, axis=1), X),
    "reduce_minimum Amin": (pl.min, X),
    "reduce_multiply Prod": (pl.prod, X),
    "reduce_multiply ProdDim": (lambda x: pl.prod(x, axis=(0, 2)), IMAGES),
    "scan_add Cumsum": (lambda x: pl.cumulative_sum(x, axis=0), X),
    "contract Matmul": (lambda x, y: x @ y.T, X, Y),
    "contract BatchMatMul": (lambda x: x @ x.mT, IMAGES),
    "reindex Permute": (lambda x: pl.permute_dims(x, (2, 0, 3, 1)), IMAGES),
    "reindex Expand": (lambda x: pl.broadcast_to(x, (3, *x.shape)), X),
    "reindex SliceV2": (lambda x: x[1:, ::2], X),
    "reindex Flip": (lambda x: pl.flip(x, axis=1), X),
    "reindex InplaceCopy": (lambda x: pl.reshape(x.T, (-1,)), X),
    "iota Range": (lambda x: pl.arange(100 * x.shape[0]), X),
    "literal InplaceFillScalar": (lambda x: pl.asarray(x.shape), X),
    "concat Stack": (lambda x, y: pl.stack([x, y], axis=1), X, Y),
    "concat Cat": (lambda x, y: pl.concat([x, y], axis=1), X, Y),
    "split SplitWithSize": (lambda x: pl.split(pl.concat([x, x])[:6] + 1, [2, 4]), X),
    "gather Embedding": (lambda x, i: pl.take(x, i, axis=0), X, ROWS),
    "gather Gather": (lambda x, i: pl.take_along_axis(x, i, axis=1), X, COLUMNS),
    "gather Index": (lambda x, i: x[:, i, i], IMAGES, ROWS),
    "scatter StridedSliceAssignV2": (lambda x: assigned(x, np.s_[1:, ::2], 7), X),
    "scatter Scatter": put("assign"),
    "scatter IndexPutImpl": (lambda x, i: assigned(x, (i, i - 1), 7), X, ROWS[1:]),
    "scatter_add EmbeddingDenseBackward": (slope(lambda x, i: pl.take(x, i, axis=0)), X, ROWS),
    "scatter_add Scatter": put("add"),
    "scatter_add IndexPutImpl": (slope(lambda x, i: x[:, i, i]), IMAGES, ROWS),
    "scatter_multiply Scatter": put("multiply"),
    "nonzero Nonzero": (pl.nonzero, X > Y),
    "masked_select MaskedSelect": (pl.masked_select, X, X > Y),
    "masked_scatter InplaceMaskedScatter": (pl.masked_scatter, X, X > Y, Y),
    "convolution Convolution": (convolve, IMAGES, FILTERS),
    "convolution_input ConvolutionBackward": (slope(convolve), IMAGES, FILTERS),
    "convolution_weight ConvolutionBackward": (slope(lambda w, x: convolve(x, w)), FILTERS, IMAGES),
    "max_pool MaxPool2dWithIndices": (lambda x: pl.max_pool2d(x, 3, 2, 1), IMAGES),
    "max_pool_backward MaxPool2dWithIndicesBackward": (
        slope(lambda x: pl.max_pool2d(x, 2)),
        IMAGES,
    ),
    "average_pool AvgPool2d": (lambda x: pl.avg_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGES),
    "average_pool_backward AvgPool2dBackward": (slope(lambda x: pl.avg_pool2d(x, 3, 2, 1)), IMAGES),
    "softmax Softmax": (lambda x: pl.softmax(x, axis=0), X),
    "softmax_backward SoftmaxBackward": (slope(lambda x: pl.softmax(x * 5, axis=0)), X),
    "standardize LayerNorm": (lambda x: pl.layer_norm(x, x.shape[2:]), IMAGES),
    "standardize BatchNorm": (normalize, IMAGES),
    "standardize_backward BatchNormBackward": (slope(normalize), IMAGES),
    "attention FlashAttentionScoreV2": (attend, IMAGES),
    "attention_backward FlashAttentionScoreGradV2": (slope(attend), IMAGES),
    "rotary_embedding ApplyRotaryPosEmb": (pl.rotary_embedding, X, Y[:, :3], Y[:, 3:]),
}
# With CANN's own generator: a draw, its mean and its deviation.
DRAWS = {
    "uniform InplaceUniform": (lambda key: pl.random.uniform((9000,), 1, 4, key=key), 2.5, 0.866),
    "normal InplaceNormal": (lambda key: pl.random.normal((9000,), 3, 2, key=key), 3, 2),
    "randint InplaceRandom": (lambda key: pl.random.randint((9000,), -2, 3, key=key), 0, 1.414),
    "dropout Dropout": (lambda key: pl.dropout(pl.ones(9000), 0.2, key=key), 1, 0.5),
}


def rows_of_the_table():
    names = dict(re.findall(r'(\w+)\{\s*"(\w+)"\}', (SOURCE / "aclnn.h").read_text()))
    rows = re.findall(r'"(\w+)", aclnn::(\w+)', (SOURCE / "table.cpp").read_text())
    return [f"{operation} {names[callee]}" for operation, callee in rows]


def test_every_row_has_a_case():
    assert sorted(rows_of_the_table()) == sorted([*CASES, *DRAWS])


def test_every_listed_operator_has_a_row():
    # The second is called by the row for dropout.
    called = {row.split()[1] for row in rows_of_the_table()} | {"DropoutBackward"}
    plain = {re.sub("^inplace|v2$", "", name.lower()) for name in called}
    assert {name.replace("_", "").removesuffix("v2") for name in LISTED["Jittor"].split()} <= plain


def run_row(row, compiled, arguments):
    """Sees to it that the plan has the row, and that CANN launches its operator."""
    operation, callee = row.split()
    tensors = [pl.asarray(x) for x in arguments]
    report = compiled.explain(*tensors)
    # A step that only moves elements is called a copy.
    operation = "copy" if operation in ("reindex", "iota", "literal") else operation
    assert re.search(rf"^ +\d+  aclnn{callee}: .*\b{operation}\b", report, re.MULTILINE), report
    before = cann.calls(f"aclnn{callee}") if cann.is_mock() else None
    results = [np.asarray(x) for x in as_list(compiled(*tensors))]
    assert before is None or cann.calls(f"aclnn{callee}") > before
    return results


@pytest.mark.parametrize("row", CASES)
def test_row_is_called_and_matches_the_cpu(row):
    function, *arguments = CASES[row]
    expected = results_on("cpu", function, arguments)
    with pl.use_device("ascend", strict=True):
        compiled = pl.jit(function)
        if row in ("literal InplaceFillScalar", "select Triu"):
            # At fixed sizes, the shape and the mask would be constants.
            compiled(pl.ones([size + 1 for size in arguments[0].shape]))
        found = run_row(row, compiled, arguments)
        symbolic = as_list(with_symbolic_sizes(function, arguments)(*map(pl.asarray, arguments)))
    for result, wanted in zip(found + symbolic, expected * 2, strict=True):
        assert result.dtype == wanted.dtype
        assert_close(widened(result), widened(wanted), 1e-5)


@pytest.mark.parametrize("row", DRAWS)
def test_a_native_draw_follows_its_law_and_its_key(row):
    function, mean, deviation = DRAWS[row]
    compiled = pl.jit(function, device="ascend", strict=True, native_random=True)
    (first,), (again,), (other,) = (run_row(row, compiled, [key]) for key in (KEY, KEY, KEY + 1))
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.05 * deviation)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    # Unless it is asked for, the numbers are those of every other device.
    plain = pl.jit(function, device="ascend")(pl.asarray(KEY))
    assert_close(widened(plain), widened(function(pl.asarray(KEY))), 1e-5)


def test_a_native_dropouts_gradient_has_the_same_mask():
    def both(x, key):
        value, pull = pl.vjp(lambda x: pl.dropout(x, 0.5, key=key), x)
        return value, pull(pl.ones_like(x))[0]

    x = pl.asarray(IMAGES)
    value, gradient = pl.jit(both, device="ascend", native_random=True)(x, pl.asarray(KEY))
    np.testing.assert_array_equal(value, IMAGES * np.asarray(gradient))
    assert set(np.unique(gradient)) == {0, 2}
    assert not cann.is_mock() or cann.calls("aclnnDropoutBackward") > 0
