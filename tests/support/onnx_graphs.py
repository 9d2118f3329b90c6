"""Builds small ONNX models from formulas, and runs them on Plait."""

import numpy as np
import onnx
from onnx import helper

import plait
from tests.support.graph_builder import GraphBuilder

FLOAT = onnx.TensorProto.FLOAT


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def build(definition, *declarations, opset=23):
    """Builds the model `y = definition(op, *inputs)`. Each declaration is (name, dtype, shape)."""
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
