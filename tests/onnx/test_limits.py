"""Models at and past the limits. `make bench` has the times."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import plait
from bench.harness.load_once import load_once
from bench.models.large_graphs import GRAPHS, WIDTH
from bench.models.past_limits import PAST_LIMITS, nested_functions
from tests.support import EVERYTHING
from tests.support.encoders import padded_batch
from tests.support.onnx_graphs import build, load, run

ONES = np.ones(3, np.float32)


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_a_refusal_names_the_limit_and_takes_under_a_gigabyte(name, tmp_path):
    (tmp_path / "model.onnx").write_bytes(PAST_LIMITS[name].build())
    assert PAST_LIMITS[name].limit in load_once(tmp_path / "model.onnx", 10**9).refusal


def test_rank_16_is_the_last_that_works():
    def widened(axes):
        return build(
            lambda op, x: op("Relu", op("Unsqueeze", x, list(range(axes)))), ("x", "f4", [3])
        )

    assert run(load(widened(15)), x=ONES).ndim == 16
    for model in (widened(16), build(lambda op, x: x, ("x", "f4", [1] * 17))):
        with pytest.raises(plait.UnsupportedError, match="limit of rank 16"):
            load(model)


def test_functions_may_nest_64_deep_but_not_recurse():
    np.testing.assert_array_equal(run(plait.load(nested_functions(64, 1)), x=ONES), -ONES)
    recursive = onnx.load_from_string(nested_functions(1, 1))
    recursive.functions[0].node[0].CopyFrom(recursive.graph.node[0])
    with pytest.raises(plait.UnsupportedError, match="limit of 64 deep"):
        load(recursive)


def nested_branches(depth):
    helper = onnx.helper

    def branch(node):
        return helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info("z")])

    node, other = helper.make_node("Neg", ["x"], ["z"]), helper.make_node("Abs", ["x"], ["z"])
    for _ in range(depth):
        inner = branch(node)
        node = helper.make_node("If", ["go"], ["z"], then_branch=inner, else_branch=branch(other))
    return node


def test_branches_may_nest_deep():
    def definition(op, x, go):
        op.nodes.append(nested_branches(30))
        return "z"

    model = load(build(definition, ("x", "f4", [3]), ("go", "?", [])))
    assert run(model, x=2 * ONES, go=np.array(True)).tolist() == [-2] * 3
    assert run(model, x=-2 * ONES, go=np.array(False)).tolist() == [2] * 3


@pytest.mark.parametrize("name", GRAPHS)
def test_large_graphs_match_onnx_runtime(name):
    source = GRAPHS[name](3000 if EVERYTHING else 300).SerializeToString()
    model, random = plait.load(source), np.random.default_rng(0)
    feed = {x.name: random.standard_normal((3, WIDTH), np.float32) for x in model.inputs}
    if name == "transformer":
        feed = padded_batch(2, 5, vocabulary=100)
    expected = onnxruntime.InferenceSession(source).run(None, feed)
    found = model(feed)
    for output, values in zip(model.outputs, expected, strict=True):
        error = np.linalg.norm(np.asarray(found[output.name]) - values)
        assert error <= 1e-4 * np.linalg.norm(values)


@pytest.mark.parametrize("count", [8, 9, 513])
def test_a_concatenation_of_very_many_pieces(count):
    x = np.arange(3 * count, dtype=np.float32)
    pieces = np.split(x, np.arange(1, count) * 3 - np.arange(1, count) % 3)
    np.testing.assert_array_equal(plait.concat([plait.asarray(piece) for piece in pieces]), x)


def test_long_chains_and_wide_joins_compile():
    def chain(op, x):
        for _ in range(10_001):
            x = op("Neg", x)
        return x

    def shuffles(op, x):
        for _ in range(40):
            x = op("Reshape", op("Transpose", op("Reshape", x, [3, 10])), [2, 15])
        return x

    def join(op, x):
        return op("Concat", *[x] * 1000, axis=0)

    x = np.arange(30, dtype="f4").reshape(2, 15)
    shuffled = x
    for _ in range(40):
        shuffled = shuffled.reshape(3, 10).T.reshape(2, 15)
    for definition, expected in [(chain, -x), (shuffles, shuffled), (join, np.tile(x, (1000, 1)))]:
        np.testing.assert_array_equal(
            run(load(build(definition, ("x", "f4", [2, 15]))), x=x), expected
        )


def test_one_element_of_a_long_chain_of_views_takes_little_stack():
    x, expected = plait.asarray(np.arange(210)), np.arange(210)
    for shape in [(10, 21), (14, 15), (6, 35)] * 800:
        x = plait.permute_dims(plait.reshape(x, shape), (1, 0))
        expected = expected.reshape(shape).T
    usual = threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            element = pool.submit(lambda: x[1, 2]).result()
    finally:
        threading.stack_size(usual)
    assert int(element) == expected[1, 2]
