"""The quantised operators of ONNX and of ONNX Runtime, beyond ONNX's own cases."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_empty_tensor_value_info, make_node
from onnx.numpy_helper import from_array

import plait
from tests.support.checks import kernels, relative_error
from tests.support.onnx_graphs import load
from tests.support.onnx_nodes import Node, assert_same

pytestmark = pytest.mark.portable(one_in=80)

f32 = np.float32


def codes(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    generator = np.random.default_rng([seed, *shape])
    return generator.integers(limits.min, limits.max + 1, shape).astype(dtype)


def small_weights(*shape):
    """Seven bits, as some of ONNX Runtime's products saturate on AVX2 whatever its options say."""
    return codes(np.int8, *shape) // 2


def reals(*shape):
    return np.random.default_rng(shape).standard_normal(shape, f32)


def scales(*shape):
    return (np.abs(reals(*shape)) + f32(0.5)) / f32(100)


def quantized(dtype, *shape, scale=0.02, seed=0):
    return [codes(dtype, *shape, seed=seed), f32(scale), dtype(101 + seed)]


def microsoft(operator, *inputs, **options):
    return Node(f"com.microsoft::{operator}", *inputs, **options)


def check(node, **tolerances):
    assert_same(node.plait(), node.onnxruntime(), **tolerances)


def check_codes(node):
    """ONNX Runtime orders its float arithmetic otherwise, which tips a few near-ties."""
    (ours,), (theirs,) = node.plait(), node.onnxruntime()
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    difference = np.abs(ours.astype(int) - theirs)
    assert difference.max() <= 1
    assert difference.mean() < 0.01
    assert len(np.unique(ours)) > 3


@pytest.mark.parametrize(
    ("dtype", "shape", "options"),
    [
        (np.uint8, (), {"opset": 10}),
        (np.int8, (17,), {"opset": 13}),
        (np.int16, (67,), {"opset": 21, "axis": -1}),
        (ml_dtypes.uint4, (3, 17, 5), {"opset": 21, "axis": 2, "block_size": 16}),
        (ml_dtypes.int2, (3, 5, 67), {"opset": 25, "block_size": 4}),
    ],
)
def test_granularities(dtype, shape, options):
    parameters = [scales(*shape) * 50, codes(dtype, *shape)]
    for operator, x in [("Q", reals(3, 17, 67) * 3), ("Deq", codes(dtype, 3, 17, 67))]:
        node = Node(f"{operator}uantizeLinear", x, *parameters, symbolic=True, **options)
        node.model.opset_import[0].version = max(options["opset"], 19)
        expected = node.reference()
        node.model.opset_import[0].version = options["opset"]
        assert_same(node.plait(), expected, 0, 0)


def test_ties_go_to_even_before_the_zero_point_is_added():
    x = f32([0.5, 1.5, 2.5, -0.5, np.inf, -np.inf, 1e30])
    (y,) = Node("QuantizeLinear", x, f32(1), np.uint8(1)).plait()
    assert y.tolist() == [1, 3, 3, 1, 255, 0, 255]


def test_the_precision_of_the_division():
    inputs = np.float16([1000, 3001, 77]), np.float16(0.3), np.int16(0)
    check(Node("QuantizeLinear", *inputs, opset=21))
    for precision in (0, TensorProto.FLOAT):
        node = Node("QuantizeLinear", *inputs, opset=23, precision=precision)
        assert_same(node.plait(), node.reference())


def test_powers_of_two_as_scales():
    x = f32([[1, -6, 0.5, 3]]).astype(ml_dtypes.float4_e2m1fn)
    scale = f32([[4, 0.125]]).astype(ml_dtypes.float8_e8m0fnu)
    options = {"opset": 24, "block_size": 2}
    (y,) = Node("DequantizeLinear", x, scale, output_dtype=TensorProto.FLOAT, **options).plait()
    assert y.tolist() == [[4, -24, 0.0625, 0.375]]
    (back,) = Node(
        "QuantizeLinear", y, scale, output_dtype=TensorProto.FLOAT4E2M1, **options
    ).plait()
    assert back.tolist() == x.tolist()


def test_a_dynamically_quantised_layer_compiles_once_and_contracts():
    oracle = Node("DynamicQuantizeLinear", reals(1, 1, 40), outputs=3, symbolic=True)
    graph = oracle.model.graph
    graph.initializer.extend(
        [from_array(codes(np.uint8, 40, 24), "w"), from_array(codes(np.uint8, 24), "zeros")]
    )
    graph.node.append(make_node("MatMulInteger", ["y0", "w", "y2", "zeros"], ["sums"]))
    graph.output.append(make_empty_tensor_value_info("sums"))
    model = load(oracle.model)
    for x in (reals(2, 17, 40), reals(1, 1, 40), np.zeros((3, 2, 40), f32), reals(2, 0, 40)):
        oracle.feed = {"x0": x}
        assert_same(map(np.asarray, model(oracle.feed).values()), oracle.onnxruntime(), 0, 0)
    assert model.compile_count == 1
    assert kernels(model, oracle.feed).count("contraction") == 1


def test_integer_products_are_exact():
    a, b = np.full((2, 4099), 255, np.uint8), np.full((4099, 3), 127, np.int8)
    (y,) = Node("MatMulInteger", a, b, None, np.int8(-128)).plait()
    assert (y == 255 * 255 * 4099).all()


@pytest.mark.parametrize(
    ("batch", "rows", "columns"), [((), (5,), (5,)), ((2,), (2, 5, 1), (2, 1, 5))]
)
def test_zero_points_of_rows_and_columns(batch, rows, columns):
    a, b = codes(np.uint8, *batch, 5, 5), codes(np.int8, *batch, 5, 5, seed=1)
    a_zero, b_zero = codes(np.uint8, *rows), codes(np.int8, *columns)
    expected = (a.astype(np.int32) - a_zero.reshape(*batch, 5, 1)) @ (b.astype(np.int32) - b_zero)
    assert_same(Node("MatMulInteger", a, b, a_zero, b_zero).plait(), [expected])


def test_qlinear_matmul_by_columns():
    right = [small_weights(67, 17), scales(17), np.zeros(17, np.int8)]
    check(Node("QLinearMatMul", *quantized(np.uint8, 2, 5, 67), *right, f32(0.3), np.uint8(99)))


def test_qlinear_matmul_of_float8():
    dtype = ml_dtypes.float8_e4m3fn
    a, zero = f32([[1.5, -2], [448, 448]]).astype(dtype), dtype(0)
    (y,) = Node("QLinearMatMul", a, f32(0.5), zero, a[:1].T, f32(1), zero, f32(0.125), zero).plait()
    assert y.tolist() == [[24], [-448]]


WINDOW = {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2], "group": 2}


def test_conv_integer():
    x, w = codes(np.uint8, 2, 4, 9, 11), codes(np.uint8, 6, 2, 3, 2)
    check(Node("ConvInteger", x, w, np.uint8(77), np.uint8(200), **WINDOW))


@pytest.mark.parametrize("channels_last", [False, True])
def test_qlinear_conv(channels_last):
    x = quantized(np.uint8, *((2, 9, 11, 4) if channels_last else (2, 4, 9, 11)))
    weight = [small_weights(6, 2, 3, 2), scales(6), np.zeros(6, np.int8)]
    inputs = [*x, *weight, f32(0.1), np.uint8(99), codes(np.int16, 6).astype(np.int32)]
    options = {"constants": range(1, 9), **WINDOW}
    if channels_last:
        check(microsoft("QLinearConv", *inputs, channels_last=1, **options))
    else:
        check(Node("QLinearConv", *inputs, **options))


def matmul_nbits(bits=4, zeros=None, groups=False, dtype=f32, depth=67, **options):
    width, blocks = 19, -(-depth // 16)
    inputs = [
        reals(2, 3, depth).astype(dtype),
        codes(np.uint8, width, blocks, 2 * bits),
        scales(width, blocks).astype(dtype),
        {
            None: None,
            "packed": codes(np.uint8, width, -(-blocks * bits // 8)),
            "float": (reals(width, blocks) + 8).astype(dtype),
        }[zeros],
        np.arange(depth, dtype=np.int32) % blocks if groups else None,
        reals(width).astype(dtype),
    ]
    options = {"K": depth, "N": width, "block_size": 16, "constants": range(1, 6), **options}
    return microsoft("MatMulNBits", *inputs, bits=bits, **options)


@pytest.mark.parametrize(
    "options",
    [
        *({"bits": bits, "zeros": zeros} for bits in (2, 4, 8) for zeros in (None, "packed")),
        {"zeros": "float"},
        {"zeros": "float", "groups": True, "depth": 64},
        {"zeros": "packed", "constants": [5], "symbolic": True},
    ],
    ids=str,
)
def test_matmul_nbits(options):
    check(matmul_nbits(**options))


def test_groups_choose_packed_zero_points_too():
    """ONNX Runtime is the oracle only for the same zero points as floats: its two forms differ."""
    node, oracle = (
        matmul_nbits(zeros=form, groups=True, depth=64, constants=[])
        for form in ("packed", "float")
    )
    packed = node.feed["x3"]
    oracle.feed["x3"] = np.stack([packed & 15, packed >> 4], -1).reshape(19, 4).astype(f32)
    assert_same(node.plait(), oracle.onnxruntime())


def test_matmul_nbits_in_float16():
    node = matmul_nbits(dtype=np.float16)
    assert relative_error(node.plait()[0], node.onnxruntime()[0].astype(f32)) < 1e-3


@pytest.mark.generated_kernels
def test_constant_codes_leave_only_a_product():
    node = matmul_nbits(zeros="packed", symbolic=True, accuracy_level=4)
    # On CUDA, a library takes the product.
    assert kernels(load(node.model), node.feed) in (["contraction"], ["cublas"])


def int8_matmul_nbits(bits, block_size, has_zeros, dtype=f32, **options):
    """Each 32 activations are whole numbers up to 127, so int8 holds them exactly."""
    width, depth = 19, 300
    blocks = -(-depth // block_size)
    x = codes(np.int8, 2, 3, depth).clip(-127, 127).astype(dtype)
    x[..., ::32] = 127
    inputs = [
        x,
        codes(np.uint8, width, blocks, block_size // 8 * bits),
        scales(width, blocks).astype(dtype),
        codes(np.uint8, width, -(-blocks * bits // 8)) if has_zeros else None,
    ]
    options = {"K": depth, "N": width, "constants": range(1, 4), **options}
    return microsoft("MatMulNBits", *inputs, bits=bits, block_size=block_size, **options)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("bits", "block_size", "options"),
    [
        (2, 64, {}),
        (4, 32, {"symbolic": True}),
        (4, 128, {"constants": []}),
        (4, 512, {}),
        (8, 256, {}),
    ],
    ids=str,
)
def test_matmul_nbits_at_accuracy_level_4(bits, block_size, has_zeros, options):
    node, exact = (
        int8_matmul_nbits(bits, block_size, has_zeros, accuracy_level=level, **options)
        for level in (4, 0)
    )
    assert relative_error(node.plait()[0], exact.onnxruntime()[0]) < 1e-5


@pytest.mark.generated_kernels
@pytest.mark.parametrize("dtype", [f32, np.float16])
def test_accuracy_level_4_takes_the_packed_product(dtype, gpu):
    node = int8_matmul_nbits(4, 32, True, dtype, accuracy_level=4)
    explained = load(node.model).explain(node.feed)
    assert "expanded" not in explained
    assert ("packed_product" in explained) == (gpu is None)
    node.feed["x0"] = reals(2, 3, 300).astype(dtype)
    ours, theirs = node.plait()[0], node.onnxruntime()[0]
    assert ours.dtype == dtype
    assert relative_error(ours, theirs.astype(f32)) < (1e-2 if gpu else 2e-3)


def test_an_empty_weight_leaves_the_bias():
    inputs = reals(2, 32), codes(np.uint8, 0, 2, 8), scales(0), None, None, reals(3)
    check(microsoft("MatMulNBits", *inputs, K=32, N=3, block_size=16))


@pytest.mark.parametrize(
    ("data", "blocks", "zero_points", "attributes"),
    [
        (codes(np.uint8, 7, 24), (7, 3), codes(np.uint8, 7, 2), {}),
        (codes(np.uint8, 7, 12), (7, 3), None, {"bits": 2}),
        (codes(np.uint8, 7, 40), (7, 3), codes(np.uint8, 7, 3), {"bits": 8}),
        (codes(ml_dtypes.uint4, 7, 35), (7, 3), None, {}),
        (
            codes(ml_dtypes.int4, 35, 7, 3),
            (3, 7, 3),
            codes(ml_dtypes.int4, 3, 7, 3),
            {"gather_axis": 1, "quantize_axis": 0},
        ),
        (reals(7, 35).astype(ml_dtypes.float8_e4m3fn), (1, 1), None, {"block_size": 0}),
    ],
)
def test_gather_block_quantized(data, blocks, zero_points, attributes):
    indices = np.int64([[6, -7, 2], [7, -8, 2]])
    inputs = data, indices, scales(*blocks), zero_points
    attributes = {"block_size": 16, **attributes}
    check(microsoft("GatherBlockQuantized", *inputs, constants=[0, 2, 3], **attributes))


@pytest.mark.parametrize("output", [[], [f32(0.3), np.uint8(99)]])
def test_qgemm(output):
    right = [small_weights(17, 67), scales(17), np.zeros(17, np.int8)]
    inputs = [*quantized(np.uint8, 67, 5), *right, codes(np.int16, 17).astype(np.int32), *output]
    check(microsoft("QGemm", *inputs, transA=1, transB=1, alpha=0.7))


def test_products_that_give_floats():
    b, b_scale, b_zero = codes(np.uint8, 67, 17), scales(17), codes(np.uint8, 17)
    check(microsoft("DynamicQuantizeMatMul", reals(2, 5, 67), b, b_scale, b_zero, reals(17)))
    a, a_scale, a_zero = quantized(np.uint8, 2, 5, 67)
    check(microsoft("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, reals(17)))


def qlinear_cases(dtype):
    x = quantized(dtype, 2, 5, 9, 7, scale=0.0213)
    other = quantized(dtype, 2, 5, 9, 7, scale=0.0371, seed=1)
    row = quantized(dtype, 7, scale=0.0371, seed=1)
    y = [f32(0.0517), dtype(77)]
    fractions = [f32(1 / 256), dtype(np.iinfo(dtype).min)]
    pool = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    return [
        ("Add", [*x, *row, *y], {}),
        ("Mul", [*x, *row, *y], {}),
        ("Sigmoid", [*x[:2], None, *fractions], {}),
        ("LeakyRelu", [*x, *y], {"alpha": 0.2}),
        ("Softmax", [*x, *fractions], {"axis": 2, "version": 13}),
        ("Softmax", [*x, *fractions], {"axis": 2, "version": 11}),
        ("Concat", [*y, *x, *other], {"axis": -3}),
        ("Where", [reals(9, 7) > 0, *x, *other, *y], {}),
        ("AveragePool", [*x, *y], {**pool, "count_include_pad": 1}),
        ("AveragePool", [*x, *y], {**pool, "channels_last": 1}),
        ("GlobalAveragePool", [*x, f32(0.031), dtype(7)], {"channels_last": 1}),
    ]


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"), qlinear_cases(np.uint8) + qlinear_cases(np.int8)[:5]
)
def test_qlinear_family(name, inputs, attributes):
    node = microsoft(f"QLinear{name}", *inputs, **attributes)
    # The helper takes `opset` for its own.
    for attribute in node.model.graph.node[0].attribute:
        attribute.name = attribute.name.replace("version", "opset")
    check_codes(node)


def test_qlinear_reduce_mean():
    x = np.uint8([[10, 20, 60], [0, 0, 3]])
    node = microsoft("QLinearReduceMean", x, f32(2), np.uint8(1), f32(1), axes=[1], keepdims=0)
    assert node.plait()[0].tolist() == [58, 0]


def test_microsoft_quantize_and_dequantize():
    parameters = scales(17), codes(np.uint16, 17)
    check(microsoft("QuantizeLinear", reals(3, 17), *parameters, axis=1))
    check(microsoft("DequantizeLinear", codes(np.uint16, 3, 17), *parameters, axis=1))


MATRIX = codes(np.uint8, 4, 6)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("DequantizeLinear", MATRIX, scales(5)), "does not fit axis 1"),
        (Node("DequantizeLinear", MATRIX, scales(6), axis=2), "one scale"),
        (Node("DequantizeLinear", MATRIX, scales(4, 2), block_size=2), r"shape \[4, 3\]"),
        (Node("DequantizeLinear", MATRIX, scales(4, 2), block_size=-3), "negative"),
        (Node("DequantizeLinear", MATRIX, f32(1), np.int8(0)), "zero point"),
        (Node("DequantizeLinear", reals(3), f32(1)), "quantised values"),
        (Node("QuantizeLinear", reals(3), f32(1), np.int8(0), output_dtype=2), "must be uint8"),
        (Node("MatMulInteger", MATRIX, MATRIX.T, MATRIX), "varies within a row"),
        (Node("ConvInteger", MATRIX[0, 0], MATRIX[0, 0]), None),
        (matmul_nbits(bits=3), "3 bits"),
        (matmul_nbits(block_size=0), "power of 2"),
        (matmul_nbits(block_size=32), "input 1 must hold"),
        (matmul_nbits(N=-1), "negative"),
        (matmul_nbits(K=64), "64 elements"),
        (matmul_nbits(weight_prepacked=1), "prepacked"),
        (microsoft("QLinearConcat", f32(1), np.uint8(0), axis=0), "is missing"),
    ],
)
def test_bad_nodes(node, message):
    with pytest.raises(plait.Error, match=message):
        node.plait()
