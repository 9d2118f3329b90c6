"""Sequences and optionals."""

import numpy as np
import pytest

import plait
from tests.support.onnx_graphs import load
from tests.support.onnx_text import compare, floats, integer, parse

pytestmark = pytest.mark.portable(one_in=32)


def test_positions_from_inputs():
    model = compare(
        """g (seq(float[?, ?]) s, float[?, ?] x, int64 put, int64 drop, int64 get)
            => (seq(float[?, ?]) t, float[?, ?] y) {
          longer = SequenceInsert(s, x, put)
          t = SequenceErase(longer, drop)
          y = SequenceAt(t, get)
        }""",
        *(
            {"s": [floats(2, 3), floats(1, 4), floats(0, 2)], "x": floats(5, 1)}
            | dict(zip(("put", "drop", "get"), map(integer, places), strict=True))
            for places in ((0, 1, 2), (3, -1, -3), (-1, 0, 1), (1, 3, 0))
        ),
    )
    assert model.compile_count == 1
    feed = {"s": [floats(2, 3)], "x": floats(5, 1), "put": 2, "drop": 0, "get": 0}
    with pytest.raises(plait.ArgumentError, match="out of range for its sequence"):
        model(feed)


@pytest.mark.parametrize(
    ("joining", "piece"),
    [
        ("axis = 0", "Slice(x, first, end, first)"),
        ("axis = -1", "Slice(x, first, end, one)"),
        ("axis = 1, new_axis = 1", "Mul(x, scale)"),
    ],
)
def test_a_loop_collects_a_sequence(joining, piece):
    model = compare(
        f"""g (int64 n, float[a, b] x) => (y, seq(float[?, ?]) all, int64 length)
          <bool yes = {{1}}, int64[1] first = {{0}}, int64[1] one = {{1}}> {{
          nothing = SequenceEmpty()
          all = Loop(n, yes, nothing) <body = round (int64 i, bool c, seq(float[?, ?]) s)
              => (bool d, seq(float[?, ?]) t) {{
            d = Identity(c)  end = Add(i, one)  scale = Cast<to = 1>(i)
            piece = {piece}
            t = SequenceInsert(s, piece) }}>
          y = ConcatFromSequence<{joining}>(all)
          length = SequenceLength(all)
        }}""",
        {"n": integer(4), "x": floats(3, 5)},
        {"n": integer(1), "x": floats(2, 2)},
    )
    assert model.compile_count == 1
    with pytest.raises(plait.ArgumentError, match="empty sequence"):
        model(n=integer(0), x=floats(2, 2))


@pytest.mark.parametrize(
    "body",
    [
        "t = SequenceInsert(s, piece)",
        "half = SequenceInsert(s, piece)  t = SequenceInsert(half, x)",
        "t = SequenceInsert(s, piece, zero)",
        "last = SequenceAt(s, end)  sum = Add(last, piece)  t = SequenceInsert(s, sum)",
        "t = SequenceConstruct(piece)",
        """t = If(c) <then_branch = a () => (seq(float[?]) u) { u = SequenceInsert(s, piece) },
                      else_branch = b () => (seq(float[?]) v) { v = Identity(s) }>""",
    ],
)
def test_a_loop_goes_on_from_a_sequence(body):
    compare(
        f"""g (int64 n, seq(float[?]) start, float[a] x) => (seq(float[?]) all)
          <bool yes = {{1}}, int64 zero = {{0}}, int64 end = {{-1}}> {{
          all = Loop(n, yes, start) <body = round (int64 i, bool c, seq(float[?]) s)
              => (bool d, seq(float[?]) t) {{
            d = Identity(c)  scale = Cast<to = 1>(i)  piece = Mul(x, scale)
            {body} }}>
        }}""",
        *({"n": integer(n), "start": [floats(2), floats(3)], "x": floats(3)} for n in (0, 1, 40)),
    )


def test_appending_copies_no_sequence():
    model = load(
        parse(
            """g (int64 n, float[3] x) => (y) <bool yes = {1}> {
              nothing = SequenceEmpty()
              all = Loop(n, yes, nothing) <body = round (int64 i, bool c, seq(float[3]) s)
                  => (bool d, seq(float[3]) t) { d = Identity(c)  t = SequenceInsert(s, x) }>
              y = ConcatFromSequence<axis = 0>(all)
            }"""
        )
    )
    # A copy in each round would move six terabytes.
    rounds, x = 10**6, floats(3)
    np.testing.assert_array_equal(model(n=integer(rounds), x=x)["y"], np.tile(x, rounds))


def test_a_split_of_any_length_is_mapped_in_the_plan():
    model = compare(
        """g (float[n, 3] x, float[3] bias) => (seq(float[3]) y) {
          rows = SplitToSequence<keepdims = 0>(x)
          y = SequenceMap<body = each (float[3] row, float[3] b) => (float[3] sum) {
            sum = Add(row, b) }>(rows, bias)
        }""",
        *({"x": floats(n, 3), "bias": floats(3)} for n in (4, 1, 9)),
    )
    assert model.compile_count == 1


def test_a_long_list_is_mapped_in_order():
    compare(
        """g (float[5999] x) => (float[?] first, float[?] last, int64 length)
          <int64 two = {2}, int64 start = {0}, int64 end = {-1}> {
          pieces = SplitToSequence(x, two)
          negated, sines = SequenceMap<body = each (float[?] piece) => (float[?] a, float[?] b) {
            a = Neg(piece)  b = Sin(piece) }>(pieces)
          first = SequenceAt(negated, start)
          last = SequenceAt(sines, end)
          length = SequenceLength(sines)
        }""",
        {"x": floats(5999)},
    )


def test_optionals_come_and_go():
    model = compare(
        """g (optional(float[2]) bias, float[2] x) => (float[2] y, optional(float[2]) kept)
          <float zero = {0}> {
          has = OptionalHasElement(bias)
          y = If(has) <then_branch = t () => (a) { b = OptionalGetElement(bias)  a = Add(x, b) },
                       else_branch = e () => (c) { c = Identity(x) }>
          total = ReduceSum<keepdims = 0>(y)
          positive = Greater(total, zero)
          kept = If(positive) <
            then_branch = p () => (optional(float[2]) some) { some = Optional(y) },
            else_branch = q () => (optional(float[2]) none) {
              none = Optional<type: type_proto = float[2]>() }>
        }""",
        {"x": np.ones(2, np.float32), "bias": None},
        {"x": np.ones(2, np.float32), "bias": np.full(2, -5, np.float32)},
    )
    assert [info.is_optional for info in model.inputs] == [True, False]
    assert model(x=-np.ones(2, np.float32))["kept"] is None


def test_strings_in_a_sequence_outlive_the_call():
    graph = "g (seq(string[?]) s, string[1] x) => (seq(string[?]) t) { t = SequenceInsert(s, x) }"
    model = load(parse(graph))
    results = model(s=[np.array(["a" * 40, "é"])], x=np.array(["z"]))["t"]
    del model
    assert [np.asarray(strings).tolist() for strings in results] == [["a" * 40, "é"], ["z"]]


def test_a_sequence_must_be_a_list_of_its_type():
    model = load(parse("g (seq(float[?]) s) => (int64 n) { n = SequenceLength(s) }"))
    assert int(model(s=[])["n"]) == 0
    with pytest.raises(plait.ArgumentError, match="a sequence is a list"):
        model(s=floats(3))
    with pytest.raises(plait.ArgumentError, match=r"s\[1\].*must be float32"):
        model(s=[floats(3), np.zeros(2)])
