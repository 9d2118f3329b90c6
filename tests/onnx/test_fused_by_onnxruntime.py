"""The nodes that ONNX Runtime's optimiser makes out of several, with their attributes."""

import numpy as np
import onnxruntime
import pytest

from tests.support import EVERYTHING
from tests.support.onnx_graphs import build, load, run
from tests.support.onnx_nodes import assert_same, saved_by_onnxruntime
from tests.support.sequence_nodes import floats

IMAGE, MATRIX = floats(1, 4, 6, 6), floats(5, 32)


def compare_saved(definition, x, atol=1e-5):
    """Gives the operators of the saved model."""
    saved = saved_by_onnxruntime(build(definition, ("x", "f4", x.shape), opset=21))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(saved.SerializeToString(), options)
    assert_same([run(load(saved), x=x)], session.run(None, {"x": x}), atol=atol)
    return {node.op_type for node in saved.graph.node}


ACTIVATIONS = [
    ("LeakyRelu", {}),
    ("HardSigmoid", {}),
    ("Selu", {}),
    ("HardSigmoid", {"alpha": 0.4, "beta": 0.1}),
    ("Selu", {"alpha": 0.4, "gamma": 2.0}),
    *((name, {}) for name in ("Elu", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
    *((name, {}) for name in ("ThresholdedRelu", "HardSwish", "Clip")),
]


@pytest.mark.parametrize(("name", "attributes"), ACTIVATIONS if EVERYTHING else ACTIVATIONS[:3])
def test_an_activation_after_a_product(name, attributes):
    def after_gemm(op, x):
        return op(name, op("Gemm", x, op.constant(floats(32, 3))), **attributes)

    def after_conv(op, x):
        return op(name, op("Conv", x, op.constant(floats(2, 4, 3, 3))), **attributes)

    fused = compare_saved(after_gemm, MATRIX) | compare_saved(after_conv, IMAGE)
    assert fused & {"FusedGemm", "FusedConv"} or name in ("HardSwish", "Clip")


STEP = 0.125

# The operator that each becomes, its input, the shapes of its weights, and its attributes.
QUANTISED = {
    "Gemm": ("QGemm", MATRIX, [(3, 32)], {"transB": 1}),
    "AveragePool": ("QLinearAveragePool", IMAGE, [], {"kernel_shape": [2, 2]}),
    "Softmax": ("QLinearSoftmax", MATRIX, [], {}),
    "Conv": ("QLinearConv", IMAGE, [(2, 4, 3, 3)], {}),
    "MatMul": ("QLinearMatMul", MATRIX, [(32, 3)], {}),
    "Add": ("QLinearAdd", MATRIX, [(32,)], {}),
    "Mul": ("QLinearMul", MATRIX, [(32,)], {}),
    "Concat": ("QLinearConcat", MATRIX, [(2, 32)], {"axis": 0}),
    "GlobalAveragePool": ("QLinearGlobalAveragePool", IMAGE, [], {}),
    "LeakyRelu": ("QLinearLeakyRelu", MATRIX, [], {}),
    "Sigmoid": ("QLinearSigmoid", MATRIX, [], {}),
}


@pytest.mark.parametrize("name", QUANTISED if EVERYTHING else list(QUANTISED)[:3])
def test_a_node_between_quantisations(name):
    fused, x, shapes, attributes = QUANTISED[name]

    def definition(op, x):
        coding = op.constant(np.float32(STEP)), op.constant(np.uint8(128))

        def decoded(codes):
            return op("DequantizeLinear", codes, *coding)

        weights = [op.constant(np.uint8(floats(*shape) * 4 + 128)) for shape in shapes]
        operands = map(decoded, [op("QuantizeLinear", x, *coding), *weights])
        return op("Neg", decoded(op("QuantizeLinear", op(name, *operands, **attributes), *coding)))

    # A last bit decides which way a result halfway between two codes is rounded.
    assert fused in compare_saved(definition, x, atol=STEP)
