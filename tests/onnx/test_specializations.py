"""Which calls compile a model again, and how a user learns of that or forbids it."""

import itertools
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
import plait.onnx
from tests.support.onnx_graphs import load
from tests.support.onnx_text import compare, floats, parse

pytestmark = pytest.mark.portable(one_in=8)

PRODUCT_OF_MATCHES = """g (float[n] x, bool[n] first, bool[n] second) => (float[?] y) {
  a = Compress(x, first)
  b = Compress(x, second)
  y = Mul(a, b)
}"""


def matches(first, second):
    return {"x": floats(4), "first": np.arange(4) < first, "second": np.arange(4) >= 4 - second}


def test_sizes_from_data_broadcast():
    counts = [(3, 3), (3, 1), (1, 2), (1, 1), (0, 0), (0, 1), (1, 0), (2, 2)]
    model = compare(PRODUCT_OF_MATCHES, *itertools.starmap(matches, counts))
    assert model.compile_count == 3
    for _ in range(2):
        with pytest.raises(plait.ArgumentError, match="Mul"):
            model(matches(2, 3))
    assert model.compile_count == 3


def test_threads_that_need_different_specializations():
    model = load(parse(PRODUCT_OF_MATCHES))

    def work(counts):
        feed = matches(*counts)
        np.testing.assert_array_equal(
            model(feed)["y"], feed["x"][feed["first"]] * feed["x"][feed["second"]]
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [(3, 3), (3, 1), (1, 2)] * 20))
    assert model.compile_count == 3


@pytest.mark.parametrize(
    "rest",
    [
        "y = Squeeze(kept)",
        """count = Shape<end = 1>(kept)
        is_one = Equal(count, one)
        y = If(is_one) <
          then_branch = a () => (float[2] r) { r = Squeeze(kept, zero) },
          else_branch = b () => (float[?, 2] s) { s = Neg(kept) }>""",
        """last = Slice(kept, minus_one, end, zero)
        y = Mul(last, kept)""",
        """again = NonZero(kept)
        places = Slice(again, zero, one, zero)
        flat = Squeeze(places)
        y = Gather(kept, flat)""",
    ],
)
def test_a_size_from_data_decides_a_rank_or_a_branch(rest):
    graph = f"""g (float[n, 2] x, bool[n] mask) => (float[] y)
      <int64[1] zero = {{0}}, int64[1] one = {{1}},
       int64[1] minus_one = {{-1}}, int64[1] end = {{99}}> {{
      kept = Compress<axis = 0>(x, mask)
      {rest}
    }}"""
    feeds = [{"x": floats(5, 2), "mask": np.arange(5) < count} for count in (1, 3, 0, 1, 4, 2)]
    assert compare(graph, *feeds).compile_count <= 3


def test_one_name_for_two_sizes():
    graph = """g (float[batch, length, 4] a, float[batch, length, 4] b) => (float[?, ?, ?] y) {
      t = Transpose<perm = [0, 2, 1]>(b)
      y = MatMul(a, t)
    }"""
    feeds = [
        {"a": floats(2, m, 4), "b": floats(2, n, 4)} for m, n in [(3, 3), (1, 7), (5, 2), (2, 2)]
    ]
    assert compare(graph, *feeds).compile_count == 2


def test_inputs_that_are_sizes_compile_nothing():
    graph = "g (float[n] x, int64[1] k) => (float[m] y) { y, places = TopK(x, k) }"
    model = compare(graph, *({"x": floats(50), "k": np.int64([k])} for k in (1, 50, 0, 7, 20)))
    assert model.compile_count == 1
    for k in (51, -1):
        with pytest.raises(plait.ArgumentError):
            model(x=floats(50), k=np.int64([k]))
    assert model.compile_count == 1


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_sizes_that_are_computed_in_floating_point_compile_nothing(mode):
    graph = f"""g (float[1, 2, h, w] x) => (float[1, 2, p, q] y)
      <float[1] side = {{16}}, int64[2] leading = {{1, 2}}> {{
      whole = Shape<start = 2>(x)
      size = Cast<to = 1>(whole)
      shorter = ReduceMin(size)
      scale = Div(side, shorter)
      scaled = Mul(size, scale)
      target = Cast<to = 7>(scaled)
      sizes = Concat<axis = 0>(leading, target)
      y = Resize<mode = "{mode}", nearest_mode = "floor",
        coordinate_transformation_mode = "asymmetric">(x, , , sizes)
    }}"""
    feeds = [{"x": floats(1, 2, *size)} for size in [(12, 17), (31, 9), (16, 16), (1, 3)]]
    assert compare(graph, *feeds).compile_count == 1


BY_AXIS = parse("g (float[m, n] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }")


def test_a_compile_in_a_call_is_logged_with_its_reason(caplog):
    model = load(BY_AXIS)
    with caplog.at_level(logging.INFO, "plait"):
        for axis in (0, 1, 0):
            model(x=floats(2, 3), axes=[axis])
    assert len(caplog.messages) == model.compile_count == 2
    assert 'the input "axes" decides an axis' in caplog.messages[1]


def test_more_compiles_can_be_forbidden():
    options = plait.onnx.SessionOptions()
    options.add_session_config_entry("plait.max_compiles", "1")
    session = plait.onnx.InferenceSession(parse(PRODUCT_OF_MATCHES).SerializeToString(), options)
    with pytest.raises(plait.UnsupportedError, match=r"max_compiles is 1.*comes from data"):
        session.run(None, matches(3, 1))
    assert session.run(None, matches(2, 2))[0].shape == (2,)
    with pytest.raises(plait.ArgumentError, match="at least 1"):
        load(BY_AXIS, max_compiles=0)


def test_a_measured_size_is_recognised_when_an_earlier_one_is_no_longer_data():
    """The sum of one element is no reduction, so the second trace binds one size fewer."""
    graph = """g (float[n] x, float[m] y) => (float[] z) <float zero = {0}, float one = {1}> {
      total = ReduceSum<keepdims = 0>(x)
      steps = Range(zero, total, one)
      is_positive = Greater(y, zero)
      kept = Compress<axis = 0>(y, is_positive)
      moved = Add(steps, x)
      z = Mul(moved, kept)
    }"""
    compare(graph, *({"x": np.float32([3]), "y": np.float32(y)} for y in ([2], [2, 4, 5], [7, -1])))
