"""The attention operators of com.microsoft, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import plait
from tests.support import EVERYTHING
from tests.support.checks import kernels
from tests.support.onnx_nodes import Node, assert_same
from tests.support.sequence_nodes import (
    check_one_compile,
    floats,
    integers,
    with_float_output,
    with_open_axes,
)

pytestmark = pytest.mark.portable(one_in=80)

LOWEST = float(np.finfo(np.float32).min)


def mask_of(form, batch, queries, keys):
    """Its last sequence sees nothing."""
    random = np.random.default_rng([batch, queries, keys])
    ends = random.integers(1, keys + 1, batch)
    ends[-1] = 0
    if form in ("keys", "pairs"):
        mask = random.integers(0, 2, (batch, keys) if form == "keys" else (batch, queries, keys))
        mask[-1] = 0
        return mask.astype(np.int32)
    after = {"ends": [], "starts": ends // 2, "offsets": [0] * (2 * batch + 2)}
    return None if form is None else integers(*ends, *after[form])


MASK_AXES = {None: "", "ends": "batch", "starts": "entries", "offsets": "entries"}
MASK_AXES |= {"keys": "batch total", "pairs": "batch length total"}

# With the default filter, a row that is masked throughout keeps only three digits of its scores.
MASK_CASES = [
    (None, 1, -30.0, False),
    ("ends", 0, LOWEST, False),
    ("starts", 1, -30.0, True),
    ("offsets", 0, -30.0, False),
    ("keys", 1, LOWEST, False),
    ("pairs", 1, -30.0, False),
]
if EVERYTHING:
    MASK_CASES = list(itertools.product(MASK_AXES, [0, 1], [-30.0, LOWEST], [False, True]))


@pytest.mark.parametrize(("form", "unidirectional", "filter_value", "has_bias"), MASK_CASES)
def test_attention_with_a_past(gpu, form, unidirectional, filter_value, has_bias):
    nodes = [
        Node(
            "com.microsoft::Attention",
            floats(batch, length, 10),
            floats(10, 36, scale=0.3),
            floats(36),
            mask_of(form, batch, length, past + length),
            floats(2, batch, 3, past, 4),
            floats(1, 3, length, past + length) if has_bias else None,
            outputs=2,
            constants=(1, 2),
            num_heads=3,
            unidirectional=unidirectional,
            mask_filter_value=filter_value,
        )
        for batch, length, past in [(3, 19, 0), (2, 1, 19), (2, 70, 3)]
        if not has_bias or past == 0
    ]
    if has_bias:
        # ONNX Runtime takes a bias or a past, and not both.
        for node in nodes:
            node.model.graph.node[0].input[4] = ""
    axes = {0: "batch length", 3: MASK_AXES[form], 4: ". batch . past", 5: ". . length total"}
    model = check_one_compile(nodes, axes, wrong_guesses=MASK_AXES[form] == "entries")
    assert gpu == "ascend" or kernels(model, nodes[0].feed).count("attention") == 1


def self_attention(*more, length=5, outputs=1, **attributes):
    inputs = floats(2, length, 10), floats(10, 48, scale=0.3), floats(48)
    attributes = {"num_heads": 2, **attributes}
    return Node("com.microsoft::Attention", *inputs, *more, outputs=outputs, **attributes)


def test_attention_with_wider_values_a_scale_and_the_default_filter():
    node = self_attention(integers(3, 0), qkv_hidden_sizes=[12, 12, 24], scale=0.7)
    actual, expected = node.plait()[0], node.onnxruntime()[0]
    assert_same([actual[0]], [expected[0]])
    # Beside -10000, float32 resolves a thousandth.
    assert_same([actual[1]], [expected[1]], atol=2e-3)


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_attention_on_nothing(shape):
    inputs = floats(*shape, 10), floats(10, 48), floats(48), np.ones(shape, np.int32)
    node = Node("com.microsoft::Attention", *inputs, outputs=2, num_heads=2, unidirectional=1)
    results = with_open_axes(node, {0: "batch length", 3: "batch length"}).plait()
    assert [y.shape for y in results] == [(*shape, 16), (2, shape[0], 2, shape[1], 8)]


def test_a_mask_of_one_column_hides_nothing():
    node = self_attention(np.zeros((1, 1), np.int32), mask_filter_value=LOWEST)
    assert_same(node.plait(), node.onnxruntime())


# ONNX Runtime has the next three only for GPUs, so each is compared with an equivalent.


def test_a_table_of_masks_is_read_at_the_positions_of_the_queries():
    table = np.tril(np.ones((2, 1, 12, 12), np.int32))
    past = floats(2, 2, 2, 3, 8)
    expected = self_attention(None, past, outputs=2, unidirectional=1).onnxruntime()
    assert_same(self_attention(table, past, outputs=2).plait(), expected)


def test_a_shared_buffer_is_written_after_its_filled_part():
    buffer = floats(2, 2, 2, 12, 8)
    shared = self_attention(
        None, buffer, None, integers(3), outputs=2, unidirectional=1, past_present_share_buffer=1
    )
    y, present = self_attention(None, buffer[..., :3, :], outputs=2, unidirectional=1).onnxruntime()
    assert_same(shared.plait(), [y, np.concatenate([present, buffer[..., 8:, :]], 3)])


def test_rotary_attention_turns_queries_and_keys_from_the_end_of_the_past():
    past = floats(2, 2, 2, 3, 8)
    node = self_attention(None, past, outputs=2, do_rotary=1, rotary_embedding_dim=4)
    query, key, value = np.split(node.feed["x0"] @ node.feed["x1"] + node.feed["x2"], 3, 2)
    angles = np.outer(np.arange(8), [1, 0.01]).astype(np.float32)
    rotation = np.array([3]), np.cos(angles), np.sin(angles)
    query, key = (
        rotary_embedding(x, *rotation, num_heads=2, rotary_embedding_dim=4).onnxruntime()[0]
        for x in (query, key)
    )
    y, *present = multi_head(query, key, value, None, None, None, *past, outputs=3).onnxruntime()
    assert_same(node.plait(), [y, np.stack(present)])


@pytest.mark.parametrize(("dtype", "columns"), [(np.uint8, ()), (np.int8, (24,))])
def test_quantized_attention(gpu, dtype, columns):
    random = np.random.default_rng(0)
    weights = random.integers(0, 256, (40, 24)).astype(dtype)
    scales = np.asarray(random.uniform(0.001, 0.002, columns), np.float32)
    zero_points = np.asarray(random.integers(100, 120, columns) * (dtype == np.uint8), dtype)
    nodes = [
        Node(
            "com.microsoft::QAttention",
            random.integers(0, 256, (batch, length, 40), np.uint8),
            weights,
            floats(24),
            np.float32(0.01),
            scales,
            random.integers(1, past + length + 1, batch, np.int32),
            np.uint8(121),
            zero_points,
            floats(2, batch, 2, past, 4),
            outputs=2,
            constants=(1, 2, 4, 7),
            num_heads=2,
            unidirectional=1,
        )
        for batch, length, past in [(2, 9, 0), (1, 1, 9)]
    ]
    model = check_one_compile(nodes, {0: "batch length", 5: "batch", 8: ". batch . past"})
    assert gpu == "ascend" or "attention" in kernels(model, nodes[0].feed)


def multi_head(*inputs, **attributes):
    return Node("com.microsoft::MultiHeadAttention", *inputs, **{"num_heads": 2, **attributes})


@pytest.mark.parametrize(
    ("form", "unidirectional", "filter_value", "has_bias"),
    [case for case in MASK_CASES if case[0] != "starts"] + [("keys", 1, -30.0, True)],
)
def test_multi_head_attention_with_a_past(gpu, form, unidirectional, filter_value, has_bias):
    nodes = [
        multi_head(
            *(floats(batch, length, 12, scale=scale) for scale in (1, 0.9, 0.8)),
            floats(36),
            mask_of(form, batch, length, past + length),
            floats(batch, 1, length, past + length) if has_bias else None,
            floats(batch, 2, past, 6),
            floats(batch, 2, past, 6, scale=2),
            outputs=3,
            unidirectional=unidirectional,
            mask_filter_value=filter_value,
        )
        for batch, length, past in [(3, 19, 0), (2, 1, 19), (2, 70, 3)]
    ]
    axes = dict.fromkeys([0, 1, 2], "batch length") | dict.fromkeys([6, 7], "batch . past")
    axes |= {4: MASK_AXES[form], 5: "batch . length total"}
    model = check_one_compile(nodes, axes, wrong_guesses=MASK_AXES[form] == "entries")
    assert gpu == "ascend" or kernels(model, nodes[0].feed).count("attention") == 1


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_cross_attention_and_its_scores(unidirectional):
    inputs = floats(2, 3, 12), floats(2, 7, 12), floats(2, 7, 20), floats(44), integers(7, 4)
    node = with_float_output(multi_head(*inputs, outputs=4, unidirectional=unidirectional), 3)
    assert_same(node.plait(), node.onnxruntime())


def test_keys_that_come_with_heads_get_no_bias():
    node = multi_head(floats(2, 3, 12), floats(2, 2, 7, 6), floats(2, 2, 7, 6, scale=2), floats(36))
    assert_same(node.plait(), node.onnxruntime())


def test_packed_projections_mean_the_same_as_separate_ones():
    packed, bias = floats(2, 5, 2, 3, 6), floats(36)
    query, key, value = (packed[:, :, :, n].reshape(2, 5, 12) for n in range(3))
    expected = multi_head(query, key, value, bias).onnxruntime()
    assert_same(multi_head(packed, None, None, bias).plait(), expected)
    assert_same(multi_head(query, packed[:, :, :, 1:], None, bias).plait(), expected)


@pytest.mark.parametrize("has_beams", [False, True])
def test_decoding_into_a_shared_buffer_compiles_once(has_beams):
    beams = np.random.default_rng(0).integers(0, 2, (2, 2, 9), np.int32)
    nodes = [
        multi_head(
            *(floats(4, 1, 12, scale=scale) for scale in (1, 0.9, 0.8)),
            *[None] * 3,
            floats(4, 2, 9, 6),
            floats(4, 2, 9, 6, scale=2),
            integers(filled),
            beams if has_beams else None,
            outputs=3,
        )
        for filled in (3, 4, 8)
    ]
    check_one_compile(nodes, {})


def rotary_embedding(*inputs, **attributes):
    return Node("com.microsoft::RotaryEmbedding", *inputs, **attributes)


@pytest.mark.parametrize(
    ("rank", "pairs", "has_ids", "attributes"),
    [
        (3, 4, True, {}),
        (3, 2, False, {"num_heads": 3, "rotary_embedding_dim": 4, "interleaved": 1}),
        (4, 2, True, {"num_heads": 3, "rotary_embedding_dim": 4}),
        (4, 4, False, {"interleaved": 1, "scale": 2.0}),
    ],
)
def test_rotary_embedding(rank, pairs, has_ids, attributes):
    random = np.random.default_rng(0)
    nodes = [
        rotary_embedding(
            floats(batch, length, 24) if rank == 3 else floats(batch, 3, length, 8),
            random.integers(0, 20, (batch, length) if has_ids else 1),
            floats(40, pairs),
            floats(40, pairs, scale=2),
            **attributes,
        )
        for batch, length in [(2, 5), (1, 1)]
    ]
    axes = {0: "batch length" if rank == 3 else "batch . length", 1: "batch length" * has_ids}
    check_one_compile(nodes, axes)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (self_attention(num_heads=0), "num_heads"),
        (self_attention(num_heads=5), "does not divide"),
        (self_attention(qkv_hidden_sizes=[24, 24]), "qkv_hidden_sizes"),
        (self_attention(qkv_hidden_sizes=[8, 8, 8]), "do not make up"),
        (self_attention(integers(1, 2, 3)), "does not fit a batch"),
        (self_attention(np.ones((2, 4), np.int32)), "does not broadcast"),
        (self_attention(None, floats(2, 2, 8)), "not a pair"),
        (self_attention(do_rotary=1, rotary_embedding_dim=64), "cannot rotate"),
        (multi_head(floats(2, 3, 12)), "must have rank 5"),
        (multi_head(*[floats(2, 3, 12)] * 3, floats(12)), "must have the shape"),
        (multi_head(*[floats(2, 3, 12)] * 3, *[None] * 3, floats(2, 2, 1, 6)), "together"),
        (rotary_embedding(floats(1, 2, 8), np.array([-1]), *[floats(4, 4)] * 2), "out of range"),
        (rotary_embedding(floats(1, 2, 8), np.array([3]), *[floats(4, 4)] * 2), "out of range"),
        (rotary_embedding(floats(1, 1, 2, 8), np.array([0]), *[floats(4, 3)] * 2), "no table"),
    ],
)
def test_malformed_nodes(node, message):
    with pytest.raises(plait.Error, match=message):
        node.plait()
