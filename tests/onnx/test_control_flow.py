"""Branches, loops, and sizes that come from data."""

import numpy as np
import pytest

import plait
from tests.support.onnx_graphs import load
from tests.support.onnx_text import compare, floats, integer, parse

pytestmark = pytest.mark.portable(one_in=8)

YES = np.array(True)


def test_a_branch_on_data_compiles_once_and_may_change_sizes():
    model = compare(
        """g (float[n, 3] x) => (float[?, ?] y, float[?, ?] z) <float zero = {0}> {
          total = ReduceSum<keepdims = 0>(x)
          positive = Greater(total, zero)
          y, z = If(positive) <
            then_branch = t () => (a, b) { a = Concat<axis = 0>(x, x)  b = Neg(x) },
            else_branch = e () => (c, d) { c = Transpose(x)  d = Relu(x) }>
        }""",
        *({"x": np.full((n, 3), sign, np.float32)} for n in (2, 0, 5) for sign in (1, -1)),
    )
    assert model.compile_count == 1


def test_a_branch_on_little_data_may_change_the_rank():
    compare(
        """g (float[2, 3] x) => (y) <float zero = {0}> {
          total = ReduceSum<keepdims = 0>(x)
          positive = Greater(total, zero)
          y = If(positive) <then_branch = t () => (a) { a = Identity(total) },
                            else_branch = e () => (b) { b = Neg(x) }>
        }""",
        {"x": abs(floats(2, 3))},
        {"x": -abs(floats(2, 3))},
    )


def test_what_a_branch_assumes_holds_only_if_it_is_taken():
    compare(
        """g (float[n] x) => (float[?] y) <int64 two = {2}, float[2] pair = {10, 20}> {
          places = NonZero(x)
          found = Size(places)
          has_two = Equal(found, two)
          y = If(has_two) <
            then_branch = t () => (a) <int64[1] flat = {-1}> {
              row = Reshape(places, flat)  numbers = Cast<to = 1>(row)  a = Add(numbers, pair) },
            else_branch = e () => (b) { b = Identity(x) }>
        }""",
        *({"x": np.array(x, np.float32)} for x in ([0, 1, 1], [1, 1, 1], [0, 0])),
    )


GROWING = """g (int64 limit, float[b, 4] x, float[4, 4] w) => (float[b, ?] all, float[?, b] sums)
  <bool yes = {1}, float bound = {30}> {
  all, sums = Loop(limit, yes, x) <body = round (int64 i, bool c, float[b, ?] past)
      => (bool more, float[b, ?] present, float[b] total)
      <int64[1] back = {-4}, int64[1] end = {9223372036854775807}, int64[1] one = {1}> {
    last = Slice(past, back, end, one)
    product = MatMul(last, w)
    next = Tanh(product)
    present = Concat<axis = 1>(past, next)
    total = ReduceL1<keepdims = 0>(present, one)
    most = ReduceMax<keepdims = 0>(total)
    more = Less(most, bound)
  }>
}"""


def test_a_loop_grows_its_state_and_stops_on_data():
    feeds = [
        {"limit": integer(limit), "x": floats(batch, 4), "w": floats(4, 4)}
        for limit, batch in ((3, 2), (2**63 - 1, 3), (1, 1))
    ]
    assert compare(GROWING, *feeds).compile_count == 1


def test_a_loop_of_no_rounds_gives_its_state_and_empty_stacks():
    results = load(parse(GROWING))(limit=integer(0), x=floats(2, 4), w=floats(4, 4))
    np.testing.assert_array_equal(results["all"], floats(2, 4))
    assert results["sums"].shape == (0, 2)


def test_slices_by_the_round_broadcast_and_clamp():
    compare(
        """g (float[n, 3] x, float[2, 3] start) => (float[2, 3] y, float[?] z)
          <bool yes = {1}, int64 zero = {0}, int64[1] first = {0}, int64[1] one = {1},
           int64[1] three = {3}> {
          shape = Shape(x)
          rows = Gather(shape, zero)
          y, z = Loop(rows, yes, start) <body = round (int64 i, bool c, float[2, 3] sum)
              => (bool d, float[2, 3] next, float chunk_sum) {
            d = Identity(c)
            at = Unsqueeze(i, first)  after = Add(at, one)
            row = Slice(x, at, after)
            next = Add(sum, row)
            from = Mul(at, three)  to = Add(from, three)
            chunk = Slice(x, from, to)
            chunk_sum = ReduceSum<keepdims = 0>(chunk)
          }>
        }""",
        *({"x": floats(n, 3), "start": floats(2, 3)} for n in (1, 7)),
    )


def test_nested_loops_and_branches():
    compare(
        """g (int64 n, float[k] x) => (float[?] y) <bool yes = {1}, int64 two = {2}> {
          y = Loop(n, yes, x) <body = outer (int64 i, bool c, float[?] a) => (bool c2, float[?] b) {
            c2 = Identity(c)
            b = Loop(i, yes, a) <body = inner (int64 j, bool d, float[?] p)
                => (bool d2, float[?] q) {
              d2 = Identity(d)
              rest = Mod(j, two)  odd = Cast<to = 9>(rest)
              q = If(odd) <then_branch = t () => (r) { r = Concat<axis = 0>(p, x) },
                           else_branch = e () => (s) { s = Sin(p) }>
            }>
          }>
        }""",
        {"n": integer(5), "x": floats(3)},
        {"n": integer(0), "x": floats(2)},
    )


def test_one_value_carried_twice_and_one_never_read():
    compare(
        """g (int64 n, float[2] x) => (float[?] y, float[?] z) <bool yes = {1}> {
          y, z, unread = Loop(n, yes, x, x, x) <body = round
              (int64 i, bool c, float[?] a, float[?] b, float[?] u)
              => (bool d, float[?] p, float[?] q, float[?] r) {
            d = Identity(c)  p = Concat<axis = 0>(a, b)  q = Identity(p)  r = Identity(p) }>
        }""",
        {"n": integer(3), "x": floats(2)},
    )


def test_rounds_of_different_shapes_cannot_be_stacked():
    model = load(
        parse("""g (int64 n) => (y) <bool yes = {1}, int64 zero = {0}, int64 one = {1}> {
          y = Loop(n, yes) <body = round (int64 i, bool c) => (bool d, r) {
            d = Identity(c)  r = Range(zero, i, one) }>
        }""")
    )
    with pytest.raises(plait.ArgumentError, match=r"\[0\] and then \[1\]"):
        model(n=integer(2))
    assert model(n=integer(1))["y"].shape == (1, 0)


SCAN = """g (float[b, 3] h, float[b, t, 3] x) => (float[b, 3] last, float[b, 3, t] all)
  <float[3, 3] w = {0.1, 0.2, 0.3, -0.4, 0.5, 0.6, 0.7, -0.8, 0.9}> {
  last, all = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                   scan_output_axes = [-1], scan_output_directions = [1],
    body = round (float[b, 3] s, float[b, 3] v) => (float[b, 3] next, float[b, 3] kept) {
      p = MatMul(s, w)  q = Add(p, v)  next = Tanh(q)  kept = Neg(next) }>(h, x)
}"""


def test_a_scan_compiles_once_for_all_lengths():
    feeds = [{"h": floats(b, 3), "x": floats(b, t, 3)} for b, t in ((2, 5), (1, 1), (4, 40))]
    assert compare(SCAN, *feeds).compile_count == 1


def test_a_scan_is_differentiable():
    model = load(parse(SCAN))
    h, x, direction = floats(2, 3), floats(2, 5, 3), floats(2, 15).reshape(2, 5, 3)

    def loss(x):
        return plait.sum(model(h=h, x=x)["all"] ** 2)

    slope = np.vdot(np.asarray(plait.grad(loss)(plait.asarray(x))), direction)
    measured = (float(loss(x + 0.01 * direction)) - float(loss(x - 0.01 * direction))) / 0.02
    assert slope == pytest.approx(measured, rel=1e-2)


def test_a_batched_scan_follows_each_length():
    compare(
        """g (int64[2] lengths, float[2, 3] h, float[2, 4, 3] x)
            => (float[2, 3] s, float[2, 4, 3] y) {
          s, y = Scan<num_scan_inputs = 1, directions = [1],
            body = round (float[3] a, float[3] v) => (float[3] next, float[3] kept) {
              next = Add(a, v)  kept = Mul(a, v) }>(lengths, h, x)
        }""",
        {"lengths": integer([4, 2]), "h": floats(2, 3), "x": floats(2, 4, 3)},
        opset=8,
    )


def test_sizes_from_data_keep_the_known_sizes_beside_them():
    model = compare(
        """g (int64[n] lengths, float[n, 1] x) => (float[?, ?] y, float[?] z, float[?, ?] w)
          <int64 zero = {0}, int64 one = {1}, int64[1] any = {-1}, int64[1] unit = {1},
           int64[1] last = {9223372036854775807}> {
          longest = ReduceMax<keepdims = 0>(lengths)
          steps = Range(zero, longest, one)
          row = Cast<to = 1>(steps)
          grid = Add(x, row)
          most = ReduceMax(lengths)
          wanted = Concat<axis = 0>(unit, most)
          spread = Expand(x, wanted)
          y = Mul(grid, spread)
          back = ReduceMin(lengths)  from = Neg(back)
          z = Slice(row, from, last)
          shape = Concat<axis = 0>(most, any)
          w = Reshape(y, shape)
        }""",
        *(
            {"lengths": integer(lengths), "x": floats(len(lengths), 1)}
            for lengths in ([3, 5], [1], [7, 0, 2])
        ),
    )
    assert model.compile_count == 1


def test_nothing_found_reshapes_to_nothing():
    compare(
        """g (float[n] x) => (int64[?, 1, 1] y) <int64[1] one = {1}> {
          places = NonZero(x)
          column = Transpose(places)
          found = Shape<start = 1>(places)
          shape = Concat<axis = 0>(found, one, one)
          doubled = Add(column, column)
          y = Reshape(doubled, shape)
        }""",
        {"x": np.zeros(3, np.float32)},
        {"x": np.ones(3, np.float32)},
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("(int64 i, bool c) => (bool d) { d = Identity(c) }", "has 2 inputs, but is given 3"),
        ("(int64 i, bool c, a) => (bool d) { d = Identity(c) }", "must have at least 2"),
        ("(int64 i, bool c, a) => (d, b) { d = Identity(i)  b = Neg(a) }", "must be one bool"),
        ("(int64 i, bool c, a) => (d, b) { d = Not(c)  b = Cast<to = 7>(a) }", "types differ"),
        ("(int64 i, bool c, a) => (d, b) { d = Not(c)  b = Flatten(a) }", "has rank 1 or 2"),
    ],
)
def test_bad_loops(body, message):
    graph = f"g (int64 n, bool go, float[2] x) => (y) {{ y = Loop(n, go, x) <body = b {body}> }}"
    with pytest.raises(plait.Error, match=message):
        load(parse(graph))(n=integer(2), go=YES, x=floats(2))
