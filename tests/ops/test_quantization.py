"""Quantised weights stay packed through every front end, or `explain` says why not."""

import re

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_empty_tensor_value_info, make_node, make_tensor_value_info
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import plait as pl
from tests.support.checks import relative_error
from tests.support.onnx_graphs import load
from tests.support.onnx_nodes import Node

N, K, BLOCK = 48, 256, 32
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((5, K), np.float32)
CODES = RANDOM.integers(0, 16, (N, K), np.uint8)
ZEROS = RANDOM.integers(0, 16, (N, K // BLOCK), np.uint8)
SCALES = RANDOM.uniform(0.01, 0.1, ZEROS.shape).astype(np.float32)
WEIGHT = (CODES.astype(float) - ZEROS.repeat(BLOCK, 1)) * SCALES.repeat(BLOCK, 1)
PARTS = CODES.astype(ml_dtypes.uint4), SCALES, ZEROS.astype(ml_dtypes.uint4)


def summary(report):
    """The kernels, whose names are digests of their code, and the size of the weights."""
    return re.findall(r"^ +\d+  (\w+):", report, re.MULTILINE), re.findall("weights [^,]*", report)


def notes(report):
    return re.findall("^expanded: (.*)", report, re.MULTILINE)


def as_linear_layer(node):
    """A model that multiplies `x` by the transpose of what the node gives."""
    graph = node.model.graph
    graph.input.append(make_tensor_value_info("x", TensorProto.FLOAT, X.shape))
    graph.node.append(make_node("Gemm", ["x", "y0"], ["y"], transB=1))
    graph.output[0].CopyFrom(make_empty_tensor_value_info("y"))
    return load(node.model)


@pytest.fixture(scope="module")
def matmul_nbits():
    codes, zeros = (x[:, ::2] | x[:, 1::2] << 4 for x in (CODES, ZEROS))
    options = {"K": K, "N": N, "block_size": BLOCK, "constants": [1, 2, 3]}
    node = Node("com.microsoft::MatMulNBits", X, codes, SCALES, zeros, **options)
    return summary(load(node.model).explain(node.feed))


@pytest.mark.parametrize("way", ["frozen", "captured arrays", "spelled out"])
def test_array_code_gets_the_kernels_of_an_onnx_model(way, matmul_nbits):
    parts = PARTS if way == "captured arrays" else pl.freeze([pl.asarray(x) for x in PARTS])

    @pl.jit
    def layer(x):
        if way != "spelled out":
            return x @ pl.dequantize(*parts, block_size=BLOCK).T
        codes, scales, zeros = (pl.reshape(part, (N, K // BLOCK, -1)) for part in parts)
        weight = (codes.astype(pl.float32) - zeros.astype(pl.float32)) * scales
        return x @ pl.reshape(weight, (N, K)).T

    assert relative_error(layer(X), X @ WEIGHT.T) < 1e-5
    assert len(matmul_nbits[0]) == 1
    assert (summary(layer.explain(X)), notes(layer.explain(X))) == (matmul_nbits, [])


def test_dequantize_linear_in_blocks_gets_them_too(matmul_nbits):
    node = Node("DequantizeLinear", *PARTS, opset=21, block_size=BLOCK, constants=[0, 1, 2])
    model = as_linear_layer(node)
    assert relative_error(model(x=X)["y"], X @ WEIGHT.T) < 1e-5
    assert summary(model.explain(x=X)) == matmul_nbits


def test_quantised_activations_make_an_integer_product():
    codes, scales = pl.freeze([pl.asarray(CODES.view(np.int8) - 8), pl.asarray(SCALES[:, 0])])

    @pl.jit
    def layer(x):
        return pl.dequantize(x, 0.5, 3) @ pl.dequantize(codes, scales, axis=0).T

    expected = (CODES[:5] - 3.0) / 2 @ ((CODES - 8.0) * SCALES[:, :1]).T
    assert relative_error(layer(CODES[:5]), expected) < 1e-6
    assert "f32[5, 256]" not in layer.explain(CODES[:5])
    assert notes(layer.explain(CODES[:5])) == []


def test_a_convolution_reads_fields():
    filters = PARTS[0].reshape(N, 64, 2, 2)
    image = RANDOM.standard_normal((1, 64, 5, 4), np.float32)
    convolve = pl.jit(
        lambda x: pl.conv2d(x, pl.dequantize(filters, SCALES[:, 0], 8, axis=0), padding=1)
    )
    plain = ((CODES - 8.0) * SCALES[:, :1]).astype(np.float32).reshape(filters.shape)
    assert relative_error(convolve(image), np.asarray(pl.conv2d(image, plain, padding=1))) < 1e-5
    assert notes(convolve.explain(image)) == []


@pytest.mark.parametrize(
    ("name", "is_packed"),
    [("q4_0", True), ("q8_0", True), ("q3_k", True), ("q6_k", True), ("q4_1", False)],
)
def test_block_formats_that_the_kernels_decode(name, is_packed):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[f"gguf:{name}"]]
    # Without this bit, no scale is infinite or NaN.
    blocks = RANDOM.integers(0, 256, N * K // elements * size, np.uint8) & 0xBF
    options = {"opset": 29, "format": f"gguf:{name}", "shape": [N, K], "constants": [0]}
    node = Node("DequantizePacked", blocks, **options)
    (weight,) = node.reference()
    model = as_linear_layer(node)
    assert relative_error(model(x=X)["y"], X @ weight.T.astype(float)) < 1e-5
    found = notes(model.explain(x=X))
    assert [note.split(", because ")[1] for note in found] == (
        [] if is_packed else ["no kernel decodes this format"]
    )


def weight():
    return pl.dequantize(*PARTS, block_size=BLOCK)


@pytest.mark.parametrize(
    ("function", "note"),
    [
        (lambda x: x[:, :N] @ weight(), r"uint4 .* to f32\[48, 256\], .* serve 1 along the summed"),
        (lambda x: x + weight()[:5], "other than as the right operand"),
        (pl.grad(lambda x: pl.sum(pl.sin(x @ weight().T))), "serve 1 along"),
        (lambda x: x @ (pl.asarray(CODES).astype(pl.float32) * WEIGHT.astype("f")).T, "uint8"),
        (
            lambda x: x @ pl.dequantize(CODES.astype(ml_dtypes.float8_e4m3fn), 2).T,
            "float8_e4m3fn .* no kernel decodes",
        ),
        (
            lambda x: x.astype(pl.float64) @ pl.dequantize(CODES, pl.asarray(np.float64(2))).T,
            "not in float32",
        ),
    ],
    ids=["blocks across", "no product", "gradient", "spelled out", "float8", "float64"],
)
def test_explain_says_why_a_weight_is_expanded(function, note):
    compiled = pl.jit(function)
    (found,) = notes(compiled.explain(X))
    assert re.search(note, found)
    with pl.use_device("reference"):
        expected = np.asarray(function(pl.asarray(X)))
    assert relative_error(compiled(X), expected) < 1e-4


def test_a_batch_of_scales_has_gradients():
    def total(scale):
        return pl.sum(pl.dequantize(CODES, scale, axis=0))

    gradients = pl.vmap(pl.grad(total))(SCALES.T)
    assert gradients.tolist() == [CODES.sum(1).tolist()] * (K // BLOCK)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pl.dequantize(X, 1.0), "float32 does not hold quantised values"),
        (lambda: pl.dequantize(CODES, ZEROS), "a scale cannot be uint8"),
        (lambda: pl.dequantize(CODES, SCALES), "without a block size"),
        (lambda: pl.dequantize(CODES, SCALES, block_size=16), r"shape \[48, 16\]"),
        (lambda: pl.dequantize(CODES, 1.0, 0.5), "zero point must be uint8"),
        (lambda: pl.dequantize(CODES, 1.0, 256), "256"),
        (lambda: pl.quantize(CODES, 1.0), "quantize"),
        (lambda: pl.quantize(X, 1.0, dtype=pl.int64), "int64 does not hold"),
        (lambda: pl.quantize(X, 1.0, block_size=-1), "negative"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(pl.ArgumentError, match=message):
        call()
