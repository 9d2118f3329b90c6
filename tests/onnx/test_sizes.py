"""Graphs that compute with their own sizes, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

from tests.support.onnx_graphs import build, load, run

pytestmark = pytest.mark.portable(one_in=32)

LAST = np.iinfo(np.int64).max


def length(op, x):
    return op("Gather", op("Shape", x), 0)


def repeated_length(op, x):
    return op("Expand", length(op, x), op("Shape", x))


def less_the_last(op, x):
    return op("Sub", x, op("Slice", x, [-1], [LAST]))


def less_the_first(op, x):
    return op("Sub", x, op("Slice", x, [0], [1]))


def strided_less_the_last(op, x):
    return less_the_last(op, op("Slice", x, [1], [LAST], [0], [2]))


def crops(op, x):
    for _ in range(25):
        x = op("Slice", x, [1], [-1])
    return x


def differences(op, x):
    for _ in range(25):
        x = op("Sub", op("Slice", x, [1], [LAST]), op("Slice", x, [0], [-1]))
    return x


def chosen_end(op, x):
    return op("Slice", x, [0], op("Where", op("Equal", length(op, x), 61), [LAST], [-1]))


# Each with the compiles that the lengths from 60 to 65 may take.
GRAPHS = {
    "narrowed": (lambda op, x: op("Cast", repeated_length(op, x), to=TensorProto.INT32), 1),
    "divided": (lambda op, x: op("Div", 1000, repeated_length(op, x)), 1),
    "hashed": (lambda op, x: op("Mod", op("Mul", length(op, x), 6364136223846793005), 1000), 1),
    "squared": (lambda op, x: op("Expand", 7, op("Pow", op("Shape", x), 2)), 1),
    "float range": (lambda op, x: op("Range", 0.0, op("Cast", length(op, x), to=1), 2.0), 1),
    "reshaped by -1": (lambda op, x: op("Reshape", op("Tile", x, [6]), [2, -1, 3]), 1),
    "long step": (lambda op, x: op("Slice", x, [2], [LAST], [0], [2**59]), 1),
    "crops": (crops, 1),
    "differences": (differences, 1),
    "chosen end": (chosen_end, 3),
    "less the last": (less_the_last, 1),
    "less the first": (less_the_first, 1),
    "strided, less the last": (strided_less_the_last, 1),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_matches_at_every_length_without_a_compile_for_each(name):
    definition, compiles = GRAPHS[name]
    proto = build(definition, ("x", "i8", ["n"]))
    model, peer = load(proto), onnxruntime.InferenceSession(proto.SerializeToString())

    def check(size):
        x = np.arange(size) ** 3
        np.testing.assert_array_equal(run(model, x=x), peer.run(None, {"x": x})[0], strict=True)

    for size in range(60, 66):
        check(size)
    assert model.compile_count == compiles
    for size in (1, 2, 7, 30):
        check(size)


def test_a_dimension_named_like_an_unnamed_one_is_still_another():
    def definition(op, x, z):
        return op(
            "Concat", *(op("Cast", op("Shape", t), to=TensorProto.FLOAT) for t in (x, z)), axis=0
        )

    model = load(build(definition, ("x", "f4", [None]), ("z", "f4", ["x[0]"])))
    np.testing.assert_array_equal(run(model, x=np.ones(2, "f4"), z=np.ones(7, "f4")), [2, 7])
