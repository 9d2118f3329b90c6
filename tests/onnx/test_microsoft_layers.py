"""The layers that ONNX Runtime's optimisers fuse, alone and in the models that those write."""

import numpy as np
import onnx
import onnxruntime
import pytest

import plait
from tests.support import EVERYTHING
from tests.support.checks import kernels, relative_error
from tests.support.encoders import Encoder, padded_batch
from tests.support.onnx_nodes import Node, assert_same
from tests.support.sequence_nodes import check_one_compile, floats, integers

pytestmark = pytest.mark.portable(one_in=80)

SIZES = [(2, 5), (1, 1)]


def microsoft(operator, *inputs, **attributes):
    return Node(f"com.microsoft::{operator}", *inputs, **attributes)


@pytest.mark.parametrize(
    ("operator", "more", "attributes"),
    [
        ("Gelu", [], {}),
        ("BiasGelu", [floats(19)], {}),
        ("FastGelu", [], {}),
        ("FastGelu", [floats(19)], {}),
        ("QuickGelu", [], {}),
        ("QuickGelu", [], {"alpha": 1.0}),
    ],
)
def test_gelus(operator, more, attributes):
    nodes = [microsoft(operator, floats(*size, 19, scale=3), *more, **attributes) for size in SIZES]
    check_one_compile(nodes, {0: "batch length"})


def test_bias_split_gelu_gates_the_first_half_by_the_second():
    x, bias = floats(2, 5, 38), floats(38)
    left, right = np.split(x + bias, 2, -1)
    expected = left * microsoft("Gelu", right).onnxruntime()[0]
    assert_same(microsoft("BiasSplitGelu", x, bias).plait(), [expected])


@pytest.mark.parametrize(
    ("operator", "parameters"),
    [("SkipLayerNormalization", n) for n in (1, 3)]
    + [("SkipSimplifiedLayerNormalization", n) for n in (1, 2)],
)
def test_skip_layer_norms(operator, parameters):
    vectors = [floats(19, scale=n + 1) for n in range(parameters)]
    skip_rank = 2 if parameters == 1 else 3
    nodes = [
        microsoft(
            operator,
            floats(*size, 19),
            floats(*(*size, 19)[-skip_rank:], scale=2),
            *vectors,
            outputs=4,
        )
        for size in SIZES
    ]
    check_one_compile(nodes, {0: "batch length", 1: "length" if skip_rank == 2 else "batch length"})


def test_a_skip_sum_in_half_precision_does_not_overflow_its_variance():
    x, skip, gain = (floats(*shape).astype(np.float16) for shape in [(1, 2, 64), (2, 64), (64,)])
    node = microsoft("SkipLayerNormalization", x * 1000, skip, gain, epsilon=1e-5)
    assert_same(node.plait(), node.onnxruntime(), 2e-3, 2e-3)


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_norm(axis):
    x = floats(2, 3, 19, scale=0.01)
    node = Node("SimplifiedLayerNormalization", x, floats(*x.shape[axis:]), outputs=2, axis=axis)
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize("is_complete", [False, True])
def test_embed_layer_norm(is_complete):
    random = np.random.default_rng(0)

    def embedding(batch, length):
        def ids(limit):
            return random.integers(0, limit, (batch, length), np.int32)

        optional = [ids(2), floats(2, 19), ids(2), ids(7)[:1]] if is_complete else [None] * 4
        tables = floats(30, 19), floats(7, 19), optional[1]
        norm = floats(19), floats(19, scale=2)
        inputs = ids(30), optional[0], *tables, *norm, *optional[2:]
        return microsoft("EmbedLayerNormalization", *inputs, outputs=3, constants=range(2, 7))

    axes = dict.fromkeys([0, 1, 7], "batch length") | {8: ". length"}
    check_one_compile([embedding(*size) for size in SIZES], axes)


@pytest.mark.parametrize("ids", [[-1], [3], [0, 0, 0, 0]])
def test_embed_layer_norm_refuses_unknown_words_and_positions(ids):
    table, vector = floats(3, 4), floats(4)
    inputs = integers(*ids)[None], None, table, table, None, vector, vector
    with pytest.raises(plait.Error, match="out of range"):
        microsoft("EmbedLayerNormalization", *inputs).plait()


@pytest.mark.parametrize(
    ("left", "right", "attributes"),
    [
        ((2, 3, 4, 5), (2, 3, 6, 5), {"transB": 1, "alpha": 0.5}),
        ((5, 2, 3, 4), (5, 2, 3, 6), {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        ((4, 2, 5), (6, 2, 5), {"transB": 1, "transBatchA": 1, "transBatchB": 1}),
        ((5,), (2, 5, 6), {"transA": 1}),
    ],
)
def test_fused_matmul(left, right, attributes):
    node = microsoft("FusedMatMul", floats(*left), floats(*right), **attributes)
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("LeakyRelu", {"activation_alpha": 0.2}),
        ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.4}),
        ("Selu", {"activation_alpha": 1.5, "activation_gamma": 1.2}),
        ("ParametricSoftplus", {"activation_alpha": 1.5, "activation_beta": 0.7}),
    ],
)
def test_fused_gemm(activation, parameters):
    inputs = floats(3, 5), floats(7, 5), floats(7)
    options = {"transB": 1, "alpha": 0.5, "beta": 2.0, "activation": activation, **parameters}
    node = microsoft("FusedGemm", *inputs, **options)
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", []), ("Clip", [-0.5, 1.0]), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(activation, parameters):
    inputs = floats(2, 3, 6, 5), floats(4, 3, 3, 3), floats(4), floats(2, 4, 4, 3)
    options = {"activation_params": parameters} if parameters else {}
    node = microsoft("FusedConv", *inputs, activation=activation, **options)
    assert_same(node.plait(), node.onnxruntime())


def optimize_offline(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    options.log_severity_level = 4
    onnxruntime.InferenceSession(source, options)


def optimize_as_bert(source, target):
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    optimizer.optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(target))


def check_optimized(gpu, source, optimize, folder, layers, vocabulary):
    """Gives the operators of com.microsoft that the optimised model has."""
    path = folder / "optimized.onnx"
    optimize(source, path)
    model, session = plait.load(path), onnxruntime.InferenceSession(path)
    for size in [(3, 17), (1, 1)]:
        feed = padded_batch(*size, vocabulary)
        assert relative_error(model(feed)["last_hidden_state"], session.run(None, feed)[0]) < 1e-4
    assert model.compile_count == 1
    assert gpu == "ascend" or kernels(model, feed).count("attention") == layers
    return {node.op_type for node in onnx.load(path).graph.node if node.domain == "com.microsoft"}


@pytest.mark.parametrize("optimize", [optimize_offline, optimize_as_bert])
def test_an_optimized_encoder(gpu, optimize, tmp_path):
    encoder = Encoder(layers=2, width=48, heads=3, hidden=80, vocabulary=100, spelled_out=False)
    onnx.save(encoder.build(), tmp_path / "encoder.onnx")
    fused = check_optimized(gpu, tmp_path / "encoder.onnx", optimize, tmp_path, 2, 100)
    assert "BiasGelu" in fused


@pytest.mark.skipif(not EVERYTHING, reason="set PLAIT_TEST_ALL to optimise a real model")
@pytest.mark.parametrize(
    ("optimize", "fused"),
    [
        (optimize_offline, {"BiasGelu", "FusedMatMul"}),
        (optimize_as_bert, {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"}),
    ],
)
def test_optimized_minilm(gpu, optimize, fused, minilm, tmp_path):
    assert fused <= check_optimized(gpu, minilm, optimize, tmp_path, 6, 30000)
