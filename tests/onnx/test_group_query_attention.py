"""GroupQueryAttention of com.microsoft, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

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

SIZE = 32
NAMES = "query key value past_key past_value last total cosine sine position_ids bias sink"
POSITIONS = [*NAMES.split(), "key_scale", "value_scale", "query_norm", "key_norm", "query_lengths"]
OPEN = dict.fromkeys([0, 1, 2, 9], "batch length") | dict.fromkeys([3, 4], "batch . past")
OPEN |= {5: "batch", 10: "batch . length total", 16: "batch"}


def step(length, past, lengths, features=(), outputs=3, **given):
    """`lengths` are those of the sequences after the step. `given` has attributes, and any inputs
    that replace the generated ones."""
    batch, total = len(lengths), max(lengths)
    inputs = {
        "query": floats(batch, length, 4 * SIZE),
        "key": floats(batch, length, 2 * SIZE),
        "value": floats(batch, length, 2 * SIZE, scale=2),
        "last": integers(*lengths) - 1,
        "total": np.int32(total),
    }
    if past is not None:
        inputs["past_key"] = floats(batch, 2, past, SIZE)
        inputs["past_value"] = floats(batch, 2, past, SIZE, scale=2)
    if "packed" in features:
        inputs["query"] = np.concatenate([inputs.pop(x) for x in ("query", "key", "value")], 2)
    if "rotary" in features:
        angles = floats(100, 8, scale=3)
        inputs |= {"cosine": np.cos(angles), "sine": np.sin(angles)}
        given["do_rotary"] = 1
    if "ids" in features:
        inputs["position_ids"] = np.random.default_rng(0).integers(0, 20, (batch, length))
    if "bias" in features:
        inputs["bias"] = floats(batch, 1, length, total)
        inputs["bias"][0, 0, 0] = np.finfo(np.float32).min
    if "sink" in features:
        inputs["sink"] = floats(4)
    inputs |= {name: given.pop(name) for name in POSITIONS if name in given}
    return Node(
        "com.microsoft::GroupQueryAttention",
        *map(inputs.get, POSITIONS),
        outputs=outputs,
        **{"num_heads": 4, "kv_num_heads": 2, **given},
    )


# A padded prompt, tokens and a chunk, first for a cache that grows and then for one that has room.
STEPS = [(70, 0, [70, 3]), (1, 70, [71, 4]), (1, 4, [5]), (19, 5, [24])]
STEPS += [(5, 30, [2, 5]), (1, 30, [3, 6, 30]), (7, 30, [13])]

CASES = [
    ((), {}),
    (("packed", "rotary"), {"local_window_size": 4, "softcap": 2.0}),
    (("rotary", "ids", "bias"), {"rotary_interleaved": 1, "scale": 0.1}),
    ((), {"local_window_size": 5}),
    (("sink", "bias"), {"local_window_size": 9}),
    ((), {"smooth_softmax": 1, "causal": 0}),
    ((), {"smooth_softmax": -1}),
]
if EVERYTHING:
    CASES = list(itertools.product(dict(CASES), [attributes for _, attributes in CASES]))


@pytest.mark.parametrize(("features", "attributes"), CASES)
def test_one_compile_serves_a_whole_generation(gpu, features, attributes):
    nodes = [step(*sizes, features, **attributes) for sizes in STEPS]
    model = check_one_compile(nodes, OPEN)
    assert gpu == "ascend" or kernels(model, nodes[0].feed).count("attention") == 1


def test_a_total_length_from_the_shape_of_a_mask_is_a_formula():
    def generated(length, past):
        node = step(length, past, [past + length], ["rotary"])
        graph = node.model.graph
        graph.input.remove(next(x for x in graph.input if x.name == "x6"))
        graph.input.append(declare("x99", np.int64, [1, "total"]))
        graph.node.insert(0, helper.make_node("Shape", ["x99"], ["size"], start=1))
        graph.node.insert(1, helper.make_node("Cast", ["size"], ["x6"], to=TensorProto.INT32))
        node.feed["x99"] = np.ones((1, node.feed.pop("x6")), np.int64)
        return node

    nodes = [generated(*sizes) for sizes in [(6, 0), (1, 6), (1, 7)]]
    model = check_one_compile(nodes, OPEN)
    assert "host: bind" not in model.explain(nodes[0].feed)


def test_without_a_past():
    check_one_compile([step(9, None, [9, 2], ["rotary"]), step(1, None, [1], ["rotary"])], OPEN)


def test_a_layer_may_bring_no_keys_of_its_own():
    nothing = floats(1, 0, 2 * SIZE)
    node = step(3, 8, [8], ["rotary"], key=nothing, value=nothing)
    assert_same(node.plait(), node.onnxruntime())


def test_the_unused_part_of_a_buffer_may_hold_nan():
    buffer = floats(2, 2, 9, SIZE)
    buffer[0, :, 2:] = buffer[1, :, 5:] = np.nan
    node = step(1, 9, [3, 6], past_key=buffer, past_value=buffer)
    assert_same(node.plait(), node.onnxruntime())


@pytest.mark.parametrize("mode", [1, 2])
def test_scores_as_an_output(mode):
    for features, cap in [(["sink"], 2.0), (["bias"], 0.0)]:
        node = step(3, 9, [7], features, 4, qk_output=mode, softcap=cap, local_window_size=4)
        assert_same(node.plait(), node.onnxruntime())


def test_padded_chunks():
    real = [3, 0, 4]
    node = step(4, 12, [8, 5, 4], ["rotary"], query_lengths=integers(*real), total=np.int32(12))
    actual, expected = node.plait(), node.onnxruntime()
    is_real = np.arange(4) < np.array(real)[:, None]
    assert_same([actual[0][is_real], *actual[1:]], [expected[0][is_real], *expected[1:]])


@pytest.mark.parametrize("capacity", [4, 7])
def test_a_windowed_cache_evicts_its_oldest_rows(capacity):
    sizes = [(3, [3, 3]), (11, [11]), (1, [4, 5, 8, 9, 12, 13]), (9, [21])]
    options = {"sliding_window_cache": 1, "local_window_size": 4}
    nodes = [step(length, capacity, ends, ["rotary", "bias"], **options) for length, ends in sizes]
    model = load(with_open_axes(nodes[0], OPEN).model)
    spare = capacity - 3
    for node, (_, ends) in zip(nodes, sizes, strict=True):
        actual, expected = outputs_of(model, node), node.onnxruntime()
        assert_same(actual[:1], expected[:1])
        for n, end in enumerate(ends):
            # The rows after these are unspecified.
            rows = end + spare * (min(capacity - end, 0) // spare)
            assert_same(*([x[n, :, :rows] for x in caches[1:]] for caches in (actual, expected)))
    assert model.compile_count == 1


@pytest.mark.parametrize(("bits", "granularity"), [(8, "PER_CHANNEL"), (4, "PER_TENSOR")])
def test_a_quantized_cache(bits, granularity):
    random = np.random.default_rng(0)
    past = random.integers(0, 256, (1, 2, 9, SIZE * bits // 8), np.uint8)
    past = past.view(np.int8) if bits == 8 else past
    scales = random.uniform(0.01, 0.02, (1, 2, 1, SIZE)) if bits == 8 else np.array([0.25])
    node = step(
        2,
        9,
        [6],
        past_key=past,
        past_value=past[:, ::-1].copy(),
        key_scale=scales.astype(np.float32),
        value_scale=scales.astype(np.float32) * 2,
        k_quant_type=granularity,
        v_quant_type=granularity,
        kv_cache_bit_width=bits,
    )
    assert_same(node.plait(), node.onnxruntime())


def test_queries_and_keys_are_normalized_before_they_are_rotated():
    gain = floats(SIZE)
    node = step(3, 2, [5], ["rotary"], query_norm=gain, key_norm=-gain, k_norm_epsilon=0.5)

    def normalized(x, epsilon):
        heads = x.reshape(1, 3, -1, SIZE)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * gain).reshape(
            x.shape
        )

    query, key = normalized(node.feed["x0"], 1e-6), -normalized(node.feed["x1"], 0.5)
    assert_same(node.plait(), step(3, 2, [5], ["rotary"], query=query, key=key).onnxruntime())


def test_half_precision():
    feed = step(5, 3, [8], ["rotary", "sink"]).feed
    halves = {
        POSITIONS[int(name[1:])]: x.astype(np.float16) for name, x in feed.items() if x.dtype == "f"
    }
    node = step(5, 3, [8], ["rotary"], **halves)
    assert_same(node.plait(), node.onnxruntime(), 1e-2, 1e-2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"last": integers(3)}, "out of range"),
        ({"last": integers(-1)}, "out of range"),
        ({"total": np.int32(9)}, "do not make count0.*count0 = 9"),
        ({"total": np.int32(-1)}, "negative"),
        ({"kv_num_heads": 0}, "kv_num_heads"),
        ({"num_heads": 3}, "does not divide"),
        ({"past_value": None}, "together"),
        ({"past_value": floats(1, 2, 3, SIZE)}, "must have the shape"),
        ({"do_rotary": 1}, "missing"),
        ({"sliding_window_cache": 1, "local_window_size": 3}, "cannot hold a window"),
        ({"k_quant_type": "PER_TENSOR", "kv_cache_bit_width": 3}, "3 bits"),
    ],
)
def test_malformed_nodes_and_lengths(given, message):
    with pytest.raises(plait.Error, match=message):
        step(1, 2, [3], **given).plait()
