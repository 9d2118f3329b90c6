"""Slice, the gathers, the scatters and the reductions, over random attributes, opsets and sizes.

Each case is compared with both ONNX Runtime and ONNX's reference evaluator. Where one of them
leaves the specification or lacks the operator, the test says exactly when, and the other decides.
"""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from tests.support import EVERYTHING
from tests.support.onnx_nodes import Node, assert_same

pytestmark = pytest.mark.portable(one_in=80)

INT64 = np.iinfo(np.int64)
NUMBERS = st.sampled_from([np.float32, np.float64, np.int32, np.int64])
ELEMENTS = st.sampled_from([np.float32, np.float16, np.int64, np.uint8, np.bool_])
INDEX_TYPES = st.sampled_from([np.int64, np.int32])


def examples(thorough):
    return settings(
        max_examples=thorough if EVERYTHING else max(thorough // 25, 3),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def shapes(least_rank=1, least_size=0):
    sizes = [size for size in (3, 2, 1, 5, 17, 4, 0) if size >= least_size]
    return st.lists(st.sampled_from(sizes), min_size=least_rank, max_size=3).map(tuple)


def generator(draw):
    return np.random.default_rng(draw(st.integers(0, 1000)))


def values(draw, shape, dtype):
    """Small whole numbers, which tie often and add up exactly."""
    return np.asarray(generator(draw).integers(-9, 10, shape)).astype(dtype)


def spelled(draw, axis, rank, may_be_negative=True):
    return axis - rank if may_be_negative and draw(st.booleans()) else axis


def some_axes(draw, rank, may_be_negative, least=0):
    order = draw(st.permutations(range(rank)))
    chosen = order[: draw(st.integers(min(least, rank), rank))]
    return [spelled(draw, axis, rank, may_be_negative) for axis in chosen]


def make_node(draw, operator, *inputs, **attributes):
    constants = range(1, len(inputs)) if draw(st.booleans()) else ()
    symbolic = draw(st.booleans())
    return Node(operator, *inputs, constants=constants, symbolic=symbolic, **attributes)


def check(node, onnxruntime=True, reference=True):
    assert onnxruntime or reference
    actual = node.plait()
    if onnxruntime:
        assert_same(actual, node.onnxruntime())
    if reference:
        with np.errstate(all="ignore"):
            assert_same(actual, node.reference())


@examples(300)
@given(st.data())
def test_slice(data):
    draw = data.draw
    opset = draw(st.sampled_from([13, 11, 10, 9]))
    x = values(draw, draw(shapes()), draw(ELEMENTS))
    axes = some_axes(draw, x.ndim, opset >= 11, least=1)
    names_axes = draw(st.booleans())
    axes = axes if names_axes else list(range(x.ndim))
    limits = st.integers(-20, 20) | st.sampled_from([INT64.min, INT64.max])
    starts, ends = ([draw(limits) for _ in axes] for _ in range(2))
    if opset < 10:
        named = {"axes": axes} if names_axes else {}
        check(make_node(draw, "Slice", x, opset=opset, starts=starts, ends=ends, **named))
        return
    steps = [draw(st.sampled_from([1, -1, 2, -2, 3, -7, 100])) for _ in axes]
    # Going backwards, the specification moves a start before the axis onto its first element.
    # The reference slices as NumPy does, and takes nothing.
    starts_early = [s < 0 and a < -x.shape[n] for n, a, s in zip(axes, starts, steps, strict=True)]
    if any(starts_early):
        ends = [min(end, INT64.max - 1) for end in ends]
    # ONNX Runtime reads the largest int64 as "to the end" in either direction.
    ends_at_largest = any(s < 0 and end == INT64.max for end, s in zip(ends, steps, strict=True))
    lists = [starts, ends, axes if names_axes else None, steps]
    inputs = [None if entries is None else np.int64(entries) for entries in lists]
    node = make_node(draw, "Slice", x, *inputs, opset=opset)
    check(node, onnxruntime=not ends_at_largest, reference=not any(starts_early))


@examples(150)
@given(st.data())
def test_gather(data):
    draw = data.draw
    opset = draw(st.sampled_from([13, 11, 9]))
    x = values(draw, draw(shapes(least_size=1)), draw(ELEMENTS))
    axis = spelled(draw, draw(st.integers(0, x.ndim - 1)), x.ndim)
    size = x.shape[axis]
    indices = generator(draw).integers(-size if opset >= 11 else 0, size, draw(shapes(0))[:2])
    indices = np.asarray(indices, draw(INDEX_TYPES))
    check(make_node(draw, "Gather", x, indices, opset=opset, axis=axis))


def element_indices(draw, x, axis, are_distinct=False):
    shape = [draw(st.integers(1, size)) for size in x.shape]
    size = x.shape[axis]
    shape[axis] = draw(st.integers(0, size if are_distinct else size + 3))
    random = generator(draw)
    if are_distinct:
        keys = random.random([size if n == axis % x.ndim else s for n, s in enumerate(shape)])
        indices = keys.argsort(axis).take(range(shape[axis]), axis)
    else:
        indices = random.integers(0, size, shape)
    return (indices - size * random.integers(0, 2, shape)).astype(draw(INDEX_TYPES))


@examples(150)
@given(st.data())
def test_gather_elements(data):
    draw = data.draw
    x = values(draw, draw(shapes(least_size=1)), draw(ELEMENTS))
    axis = spelled(draw, draw(st.integers(0, x.ndim - 1)), x.ndim)
    indices = element_indices(draw, x, axis)
    opset = draw(st.sampled_from([13, 11]))
    check(make_node(draw, "GatherElements", x, indices, opset=opset, axis=axis))


def coordinates(draw, sizes, outer, are_distinct=False):
    random = generator(draw)
    flat = random.choice(int(np.prod(sizes)), outer, replace=not are_distinct)
    indices = np.stack(np.unravel_index(flat, sizes), -1)
    return indices - np.int64(sizes) * random.integers(0, 2, indices.shape)


@examples(150)
@given(st.data())
def test_gather_nd(data):
    draw = data.draw
    opset = draw(st.sampled_from([13, 12, 11, 29]))
    x = values(draw, draw(shapes(least_size=1)), draw(ELEMENTS))
    batch = draw(st.integers(0, x.ndim - 1)) if opset >= 12 else 0
    depth = draw(st.integers(1, x.ndim - batch))
    outer = x.shape[:batch] + draw(shapes(0))[:2]
    indices = coordinates(draw, x.shape[batch : batch + depth], outer)
    indices = indices.astype(draw(INDEX_TYPES) if opset >= 29 else np.int64)
    attributes = {"batch_dims": batch} if opset >= 12 else {}
    # ONNX Runtime does not have opset 29 yet.
    check(make_node(draw, "GatherND", x, indices, opset=opset, **attributes), opset < 29)


def scatter_version(draw):
    """An opset, and a reduction that it has."""
    since = {"none": 11, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
    reduction = draw(st.sampled_from(list(since)))
    opset = draw(st.sampled_from([n for n in (18, 16, 13, 11, 29) if n >= since[reduction]]))
    return {"opset": opset} | ({"reduction": reduction} if opset >= 16 else {}), reduction


@examples(200)
@given(st.data())
def test_scatter_elements(data):
    draw = data.draw
    version, reduction = scatter_version(draw)
    x = values(draw, draw(shapes(least_size=1)), draw(NUMBERS))
    axis = spelled(draw, draw(st.integers(0, x.ndim - 1)), x.ndim)
    indices = element_indices(draw, x, axis, are_distinct=reduction == "none")
    updates = values(draw, indices.shape, x.dtype)
    node = make_node(draw, "ScatterElements", x, indices, updates, axis=axis, **version)
    check(node, onnxruntime=version["opset"] < 29)


@examples(200)
@given(st.data())
def test_scatter_nd(data):
    draw = data.draw
    version, reduction = scatter_version(draw)
    x = values(draw, draw(shapes(least_size=1)), draw(NUMBERS))
    sizes = x.shape[: draw(st.integers(1, x.ndim))]
    outer = tuple(draw(st.lists(st.integers(0, 3), max_size=2)))
    if reduction == "none" and np.prod(outer) > np.prod(sizes):
        outer = (int(np.prod(sizes)),)
    indices = coordinates(draw, sizes, outer, are_distinct=reduction == "none")
    updates = values(draw, outer + x.shape[len(sizes) :], x.dtype)
    node = make_node(draw, "ScatterND", x, indices, updates, **version)
    check(node, onnxruntime=version["opset"] < 29)


REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("name", REDUCTIONS)
@examples(60)
@given(st.data())
def test_reduction(name, data):
    draw = data.draw
    opset = draw(st.sampled_from([18, 20, 13, 11]))
    dtype = draw(st.sampled_from([np.float32, np.float64]) if "Log" in name else NUMBERS)
    # The mean of nothing is undefined.
    x = values(draw, draw(shapes(0, least_size=int(name == "Mean"))), dtype)
    if name == "LogSum":
        x = np.asarray(abs(x) + 1)
    if name == "Prod":
        x = np.asarray(
            np.where(x < 0, -1, 1) * np.where(np.arange(x.size).reshape(x.shape) < 8, x, 1)
        )
        x = x.astype(dtype)
    axes = some_axes(draw, x.ndim, may_be_negative=True)
    attributes = {"opset": opset, "keepdims": draw(st.integers(0, 1))}
    inputs = [x]
    if opset >= (13 if name == "Sum" else 18):
        attributes["noop_with_empty_axes"] = draw(st.integers(0, 1))
        inputs += [np.int64(axes)] if axes or draw(st.booleans()) else []
    elif axes:
        attributes["axes"] = axes
    # The reference raises a TypeError for the log-sum-exp of a tensor of rank 0, and gives the
    # sum of squares of int32 as int64.
    has_reference = (name, x.ndim) != ("LogSumExp", 0) and (name, dtype) != ("SumSquare", np.int32)
    check(make_node(draw, "Reduce" + name, *inputs, **attributes), reference=has_reference)


@examples(100)
@given(st.data())
def test_position_of_extreme(data):
    draw = data.draw
    opset = draw(st.sampled_from([13, 12, 11]))
    x = values(draw, draw(shapes(least_size=1)), draw(st.sampled_from([np.float32, np.int32])))
    attributes = {
        "axis": spelled(draw, draw(st.integers(0, x.ndim - 1)), x.ndim),
        "keepdims": draw(st.integers(0, 1)),
    }
    if opset >= 12:
        attributes["select_last_index"] = draw(st.integers(0, 1))
    name = draw(st.sampled_from(["ArgMax", "ArgMin"]))
    check(make_node(draw, name, x, opset=opset, **attributes))
