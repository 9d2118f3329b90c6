"""Small ONNX models for tests."""

import os
import re
import subprocess
import sys

import numpy as np
import onnx
from onnx import helper

import plait
from tests.support.encoders import GraphBuilder

# Whether the heavy suites run in full, and not as seeded samples.
EVERYTHING = bool(os.environ.get("PLAIT_TEST_ALL"))
SAMPLE_SEED = int(os.environ.get("PLAIT_TEST_SAMPLE", "0"))
FLOAT = onnx.TensorProto.FLOAT


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def build(definition, *declarations, opset=23):
    """The model `y = definition(op, *inputs)`. Each declaration is (name, dtype, shape)."""
    op = GraphBuilder()
    result = definition(op, *(name for name, _, _ in declarations))
    op.nodes.append(helper.make_node("Identity", [result], ["y"]))
    inputs = [declare(*declaration) for declaration in declarations]
    return op.finish(inputs, [helper.make_empty_tensor_value_info("y")], opset)


def load(model, **options):
    return plait.load(model.SerializeToString(), **options)


def run(model, **inputs):
    return np.asarray(model(inputs)["y"])


def evaluate(definition, *arrays, given="symbolic", device="cpu"):
    """`given` says whether the arrays are constants, or inputs of static or symbolic shape."""
    if given == "constant":
        model = build(lambda op: definition(op, *map(op.constant, arrays)))
        return run(load(model, device=device))
    feed = {f"x{n}": array for n, array in enumerate(arrays)}
    declarations = [
        (name, array.dtype, array.shape if given == "static" else [None] * array.ndim)
        for name, array in feed.items()
    ]
    return run(load(build(definition, *declarations), device=device), **feed)


def schedules(report):
    """The schedule of each kernel in what `explain` gave."""
    return re.findall(r"^ +\d+  ([a-z]+)_", report, re.MULTILINE)


def kernels(model, feed):
    return schedules(model.explain(feed))


def address(tensor):
    return np.asarray(tensor).ctypes.data


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def command(*arguments, **options):
    words = [sys.executable, "-m", "plait", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)
