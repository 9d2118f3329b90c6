"""RNN, GRU and LSTM, and the other operators that carry a state along a sequence."""

import itertools

import numpy as np
import pytest
from onnx import helper

import plait
from tests.support import EVERYTHING
from tests.support.checks import kernels
from tests.support.onnx_graphs import declare, load
from tests.support.onnx_nodes import Node, assert_same
from tests.support.sequence_nodes import (
    check_one_compile,
    floats,
    integers,
    outputs_of,
    with_open_axes,
)

pytestmark = pytest.mark.portable(one_in=80)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
OPEN = {0: "steps batch", 4: "batch", 5: ". batch", 6: ". batch"}


def recurrent_inputs(operator, steps, batch, directions=1, lengths=None, width=19):
    gates = GATES[operator] * width
    inputs = [
        floats(steps, batch, 5),
        floats(directions, gates, 5, scale=0.5),
        floats(directions, gates, width, scale=0.2),
        floats(directions, 2 * gates, scale=0.3),
        None if lengths is None else integers(*lengths),
        floats(directions, batch, width),
    ]
    if operator == "LSTM":
        inputs += [floats(directions, batch, width, scale=0.7), floats(directions, 3 * width)]
    return inputs


def recurrent(operator, steps=4, batch=3, lengths=None, opset=22, inputs=None, **attributes):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    return Node(
        operator,
        *(inputs or recurrent_inputs(operator, steps, batch, directions, lengths)),
        opset=opset,
        outputs=3 if operator == "LSTM" else 2,
        constants=(1, 2, 3, 7),
        **{"hidden_size": 19, **attributes},
    )


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("RNN", {"direction": "reverse"}),
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1}),
        ("GRU", {"clip": 0.6}),
        ("LSTM", {"direction": "bidirectional", "clip": 0.6}),
        ("LSTM", {"input_forget": 1, "direction": "reverse"}),
    ],
)
@pytest.mark.parametrize("is_ragged", [False, True])
def test_one_compile_serves_every_length_and_batch(operator, attributes, is_ragged):
    nodes = [
        recurrent(operator, steps, len(lengths), lengths if is_ragged else None, **attributes)
        for steps, lengths in [(4, [4, 0, 2]), (1, [1]), (9, [9, 1, 3, 8, 5, 9, 2])]
    ]
    check_one_compile(nodes, OPEN)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0)])
def test_empty_sequences_and_batches(steps, batch):
    node = with_open_axes(recurrent("LSTM", steps, batch, direction="bidirectional"), OPEN)
    states = [np.zeros((2, batch, 19), np.float32)] * 2
    assert_same(node.plait(), [np.zeros((steps, 2, batch, 19), np.float32), *states])


@pytest.mark.parametrize(
    ("operator", "activations", "alpha", "beta"),
    [
        ("RNN", ["Tanh", "LeakyRelu"], [0.5, 0.25], [0.0, 0.0]),
        ("GRU", ["HardSigmoid", "Softsign", "Sigmoid", "ScaledTanh"], [0.3, 0.8], [0.4, 1.5]),
        ("GRU", ["HardSigmoid", "Elu", "sigmoid", "LeakyRelu"], None, None),
        (
            "LSTM",
            ["Sigmoid", "Affine", "Softplus", "Sigmoid", "Relu", "ThresholdedRelu"],
            [0.5, 0.1],
            [0.2],
        ),
    ],
)
def test_activations_use_up_their_parameters_in_order(operator, activations, alpha, beta):
    node = recurrent(
        operator,
        direction="bidirectional",
        activations=activations,
        activation_alpha=alpha,
        activation_beta=beta,
    )
    assert_same(node.plait(), node.onnxruntime())


def test_affine_defaults_to_the_identity():
    x = floats(1, 3, 1)
    one = np.ones((1, 1, 1), np.float32)
    assert_same(Node("RNN", x, one, one, activations=["Affine"]).plait(), [x[None]])


def test_batch_first_layout_moves_every_batch_axis():
    inputs = recurrent_inputs("LSTM", 4, 3, 2, [4, 1, 2])
    y, hidden, cell = recurrent("LSTM", inputs=inputs, direction="bidirectional").onnxruntime()
    moved = [x.swapaxes(0, 1) if n in (0, 5, 6) else x for n, x in enumerate(inputs)]
    actual = recurrent("LSTM", inputs=moved, direction="bidirectional", layout=1).plait()
    assert_same(actual, [y.transpose(2, 0, 1, 3), hidden.swapaxes(0, 1), cell.swapaxes(0, 1)])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-12)])
def test_other_float_types(dtype, tolerance):
    inputs = [None if x is None else x.astype(dtype) for x in recurrent_inputs("LSTM", 5, 2)]
    exact = [None if x is None else x.astype(np.float64) for x in inputs]
    expected = [y.astype(dtype) for y in recurrent("LSTM", inputs=exact).reference()]
    assert_same(recurrent("LSTM", inputs=inputs).plait(), expected, tolerance, tolerance)


def test_output_sequence_of_old_opsets_changes_nothing():
    old = recurrent("GRU", opset=6, output_sequence=1)
    assert_same(old.plait("reference"), recurrent("GRU").onnxruntime())


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_outside_the_sequence_is_an_error(length):
    with pytest.raises(plait.Error, match="out of range"):
        recurrent("RNN", lengths=[1, length, 2]).plait()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"hidden_size": 7}, "hidden_size is 7"),
        ({"activations": ["Tanh"]}, "expected 2 activations"),
        ({"activations": ["Tanh", "Swish"]}, "Swish"),
        ({"direction": "sideways"}, "sideways"),
        ({"clip": -1.0}, "cannot clip"),
        ({"inputs": recurrent_inputs("RNN", 2, 2)}, "to have the shape"),
        ({"inputs": recurrent_inputs("GRU", 2, 2, directions=2)}, "to have the shape"),
        ({"inputs": [floats(2, 5)] * 3}, "must have rank 3"),
    ],
)
def test_malformed_recurrent_nodes(attributes, message):
    with pytest.raises(plait.Error, match=message):
        recurrent("GRU", **attributes).plait()


def linear_attention(batch, length, rule, heads, decay_size=1, **attributes):
    query_heads, key_heads, value_heads = heads
    state_heads = value_heads or key_heads
    decay = -np.abs(floats(batch, length, state_heads * decay_size, scale=0.4))
    return Node(
        "LinearAttention",
        floats(batch, length, query_heads * 5),
        floats(batch, length, key_heads * 5, scale=0.3),
        floats(batch, length, state_heads * 18),
        floats(batch, state_heads, 5, 18),
        decay if "gated" in rule else None,
        floats(batch, length, state_heads, scale=0.5) if "delta" in rule else None,
        opset=29,
        outputs=3,
        update_rule=rule,
        q_num_heads=query_heads,
        kv_num_heads=key_heads,
        v_num_heads=value_heads,
        **attributes,
    )


LINEAR_CASES = [("gated_delta", (2, 2, 6), 5), ("gated", (4, 2, 0), 1)]
if EVERYTHING:
    LINEAR_CASES = itertools.product(
        ["linear", "gated", "delta", "gated_delta"], [(2, 2, 6), (4, 2, 0), (1, 1, 0)], [1, 5]
    )


@pytest.mark.parametrize(("rule", "heads", "decay_size"), list(LINEAR_CASES))
def test_linear_attention_compiles_once(rule, heads, decay_size):
    sizes = [(2, 7), (1, 1), (3, 0)]
    nodes = [linear_attention(*size, rule, heads, decay_size) for size in sizes]
    axes = dict.fromkeys([0, 1, 2, 4, 5], "batch length") | {3: "batch"}
    check_one_compile(nodes, axes, "reference")


@pytest.mark.parametrize("heads", [(3, 2, 0), (2, 0, 2), (4, 2, 4), (2, 2, 3)])
def test_linear_attention_refuses_heads_that_do_not_fit(heads):
    with pytest.raises(plait.Error, match="heads"):
        linear_attention(1, 2, "linear", heads).plait()


@pytest.mark.parametrize(("taps", "dilation"), [(4, 1), (1, 1), (18, 2)])
def test_causal_convolution_compiles_once(taps, dilation):
    nodes = [
        Node(
            "CausalConvWithState",
            floats(batch, 3, length),
            floats(3, 1, taps),
            floats(3),
            floats(batch, 3, (taps - 1) * dilation),
            opset=29,
            outputs=2,
            dilation=dilation,
            activation="silu",
        )
        for batch, length in [(2, 37), (1, 1), (3, 0)]
    ]
    check_one_compile(nodes, {0: "batch . length", 3: "batch"}, "reference")


@pytest.mark.parametrize("dilation", [0, 2**62])
def test_causal_convolution_refuses_a_bad_dilation(dilation):
    inputs = floats(1, 2, 3), floats(2, 1, 4)
    with pytest.raises(plait.Error):
        Node("CausalConvWithState", *inputs, opset=29, outputs=2, dilation=dilation).plait()


def grouped_matmul(choices):
    x, weights, bias = floats(len(choices), 7), floats(5, 18, 7), floats(5, 18)
    return Node("GroupedMatMul", x, weights, choices, bias, opset=29, transB=1, constants=(1, 3))


def test_grouped_matmul_serves_any_spread_of_choices():
    random = np.random.default_rng(0)
    choices = [random.integers(0, 5, (rows, 2)) for rows in (1, 0, 13, 700)]
    choices += [np.full((rows, 2), 3) for rows in (1, 50)]
    # One row more than a tile in each group is what takes the most tiles.
    choices.append(np.repeat(np.arange(5), [4, 4, 4, 4, 10]).reshape(-1, 2))
    check_one_compile(list(map(grouped_matmul, choices)), {0: "rows", 2: "rows"}, "reference")


@pytest.mark.parametrize("group", [-1, 5])
def test_grouped_matmul_refuses_a_group_that_does_not_exist(group):
    with pytest.raises(plait.Error, match="out of range"):
        grouped_matmul(np.array([[0, group]])).plait()


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter_takes_its_places_at_run_time(mode):
    nodes = [
        Node(
            "TensorScatter",
            floats(2, 3, 6, 17),
            floats(2, 3, length, 17, scale=2),
            np.array(starts) + (4 if mode == "circular" else 0),
            opset=24,
            mode=mode,
        )
        for length, starts in [(3, [0, 3]), (1, [5, 2]), (0, [1, 1])]
    ]
    check_one_compile(nodes, {1: ". . length"}, "reference")


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.complex64])
def test_tensor_scatter_moves_any_element_type(dtype):
    cache, update = np.zeros((2, 4, 3), dtype), np.arange(12).reshape(2, 2, 3).astype(dtype)
    node = Node("TensorScatter", cache, update, np.array([2, 1]), opset=24)
    np.testing.assert_array_equal(node.plait()[0], node.reference()[0], strict=True)


@pytest.mark.parametrize("start", [-1, 3])
def test_tensor_scatter_refuses_to_write_outside_the_cache(start):
    node = Node("TensorScatter", floats(1, 4, 2), floats(1, 2, 2), np.array([start]), opset=24)
    with pytest.raises(plait.Error, match="out of range"):
        node.plait()


def modifier(operator):
    before, after = (declare(name, np.float32, None) for name in ("x", "y"))
    return helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "graph", [before], [after])


def flex_attention(**attributes):
    inputs = floats(2, 4, 9, 8), floats(2, 2, 11, 8), floats(2, 2, 11, 6)
    return Node("ai.onnx.preview::FlexAttention", *inputs, opset=1, **attributes)


@pytest.mark.generated_kernels
@pytest.mark.parametrize(("operator", "is_fused"), [("Tanh", True), ("LogSoftmax", False)])
def test_flex_attention_fuses_an_elementwise_modifier(operator, is_fused):
    node = flex_attention(score_mod=modifier(operator))
    model = load(node.model)
    assert_same(outputs_of(model, node), node.reference())
    assert ("attention" in kernels(model, node.feed)) == is_fused


def test_flex_attention_refuses_a_modifier_that_changes_the_shape():
    with pytest.raises(plait.Error, match="prob_mod"):
        flex_attention(prob_mod=modifier("Transpose")).plait()
