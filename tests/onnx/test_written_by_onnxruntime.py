"""Mixtures of experts, and what ONNX Runtime's quantisers make of other layers."""

import numpy as np
import onnx
import pytest

import plait
from tests.support.onnx_graphs import load
from tests.support.onnx_nodes import Node, assert_same
from tests.support.onnx_text import parse

pytestmark = pytest.mark.portable(one_in=16)

RANDOM = np.random.default_rng(0)
EXPERTS, WIDTH, HIDDEN = 4, 32, 64


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.25)


def codes(*shape, dtype=np.uint8):
    return RANDOM.integers(0, 256, shape).astype(dtype)


def microsoft(operator, *inputs, **attributes):
    return Node(f"com.microsoft::{operator}", *inputs, **attributes)


SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 0.7,
}


@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize(
    "activation",
    [SWIGLU, *({"activation_type": x} for x in ("relu", "gelu", "silu", "identity"))],
    ids=lambda x: x["activation_type"],
)
def test_mixtures_of_experts(activation, normalizes):
    first = HIDDEN * (2 if activation is SWIGLU else 1)
    layers = [
        normal(EXPERTS, first, WIDTH),
        normal(EXPERTS, first),
        normal(EXPERTS, WIDTH, HIDDEN),
        normal(EXPERTS, WIDTH),
    ]
    node = microsoft(
        "MoE",
        normal(2, 5, WIDTH),
        normal(10, EXPERTS),
        *layers,
        k=2,
        normalize_routing_weights=normalizes,
        constants=range(2, 6),
        **activation,
    )
    assert_same(node.plait(), node.onnxruntime(), atol=1e-4)


@pytest.mark.parametrize(
    ("bits", "block", "has_zero_points", "normalizes"),
    [(4, 0, False, 1), (8, 0, False, 0), (4, 16, False, 0), (4, 16, True, 1), (8, 16, True, 1)],
)
def test_quantized_mixtures_of_experts(bits, block, has_zero_points, normalizes):
    def unpacked(packed):
        halves = np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)
        return np.float32(packed if bits == 8 else halves)

    layers, zero_points, decoded = [], [], []
    for rows, depth in [(2 * HIDDEN, WIDTH), (WIDTH, HIDDEN)]:
        blocks = depth // (block or depth)
        weights, bias = codes(EXPERTS, rows, depth * bits // 8), normal(EXPERTS, rows)
        scales, zeros = (
            normal(EXPERTS, rows, blocks) / 2**bits,
            codes(EXPERTS, rows, blocks * bits // 8),
        )
        centers = unpacked(zeros).repeat(block, -1) if has_zero_points else 2 ** (bits - 1)
        layers += [weights, scales if block else scales[..., 0], bias]
        zero_points += [zeros] * has_zero_points
        decoded += [(unpacked(weights) - centers) * scales.repeat(depth // blocks, -1), bias]
    tokens = [normal(7, WIDTH), normal(7, EXPERTS)]
    attributes = SWIGLU | {"k": 2, "normalize_routing_weights": normalizes}
    packing = {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    node = microsoft(
        "QMoE",
        *tokens,
        *layers,
        *[None] * 3,
        *zero_points,
        constants=range(2, 13),
        **attributes,
        **packing,
    )
    assert_same(node.plait(), microsoft("MoE", *tokens, *decoded, **attributes).onnxruntime())
    # ONNX Runtime's own QMoE for CPUs always normalises, and with 8 bits it rounds the activations.
    if normalizes and bits == 4:
        assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_lstm_is_the_lstm_of_its_weights(per_channel):
    x, bias = normal(5, 2, 8), normal(2, 32)
    weights = [codes(2, 8, 16, dtype=np.int8) // 2, codes(2, 4, 16, dtype=np.int8) // 2]
    scales = np.abs(normal(*([2, 16] if per_channel else [2]))) / 100
    parameters = [scales, np.zeros(scales.shape, np.int8)] * 2
    attributes = {"hidden_size": 4, "direction": "bidirectional", "outputs": 3}
    node = microsoft(
        "DynamicQuantizeLSTM",
        x,
        *weights,
        bias,
        *[None] * 4,
        *parameters,
        constants=range(1, 12),
        **attributes,
    )
    exact = [(w * scales.reshape(2, 1, -1)).transpose(0, 2, 1) for w in weights]
    assert_same(node.plait(), Node("LSTM", x, *exact, bias, **attributes).onnxruntime())
    # ONNX Runtime also rounds the activations to 8 bits.
    assert_same(node.plait(), node.onnxruntime(), atol=2e-2)


def test_quantized_embeddings():
    ids = [np.int32(RANDOM.integers(0, size, (2, 5))) for size in (9, 2)]
    tables = [codes(9, 16), codes(6, 16), codes(2, 16), codes(16), codes(16)]
    mask = np.int32([[1] * 5, [1, 1, 0, 0, 0]])
    parameters = [*np.abs(normal(5)) / 50, *codes(5)]
    node = microsoft(
        "QEmbedLayerNormalization",
        *ids,
        *tables,
        mask,
        *parameters,
        outputs=2,
        constants=[*range(2, 7), *range(8, 18)],
    )
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize("kind", [0, 1])
def test_weights_of_bitsandbytes(kind):
    node = microsoft(
        "MatMulBnb4",
        normal(3, 24),
        codes(60),
        normal(8),
        K=24,
        N=5,
        block_size=16,
        quant_type=kind,
        constants=[1, 2],
    )
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize(
    "node",
    [
        microsoft(
            "NhwcMaxPool", codes(2, 7, 6, 3), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 0]
        ),
        microsoft("Inverse", normal(2, 3, 3) + 3 * np.eye(3, dtype=np.float32)),
        microsoft("TransposeMatMul", normal(4, 3), normal(4, 2), transA=1, alpha=0.5),
    ],
    ids=lambda node: node.model.graph.name,
)
def test_other_layers(node):
    assert_same(node.plait(), node.onnxruntime())


def test_the_layout_of_one_cpu_is_refused_with_the_level_to_save_at():
    proto = parse(
        "g (float[1, 8, 2, 2] x) => (float y) { y = Relu(x) }", domains=', "com.microsoft.nchwc": 1'
    )
    proto.graph.node[0].CopyFrom(
        onnx.helper.make_node("ReorderInput", ["x"], ["y"], domain="com.microsoft.nchwc")
    )
    with pytest.raises(plait.UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        load(proto)
