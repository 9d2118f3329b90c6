"""Helpers for the tests of recurrent layers and attention."""

import numpy as np
from onnx import helper

from tests.support.onnx_graphs import load
from tests.support.onnx_nodes import assert_same


def floats(*shape, scale=1.0):
    """Draws normal floats, which are the same for the same shape and scale."""
    random = np.random.default_rng([*shape, int(scale * 1000)])
    return (random.standard_normal(shape) * scale).astype(np.float32)


def integers(*values):
    return np.array(values, np.int32)


def with_open_axes(node, axes):
    """Names the axes that `axes` has for each input's position, as {0: "batch length"} does for the
    first two of the first input. A dot leaves an axis fixed."""
    for declared in node.model.graph.input:
        names = axes.get(int(declared.name[1:]), "").split()
        for dimension, name in zip(declared.type.tensor_type.shape.dim, names, strict=False):
            if name != ".":
                dimension.dim_param = name
    return node


def with_float_output(node, position):
    """Declares an output as float, where ONNX Runtime cannot infer its type."""
    output = node.model.graph.output[position]
    output.CopyFrom(helper.make_tensor_value_info(output.name, 1, None))
    return node


def outputs_of(model, node):
    return [np.asarray(y) for y in model(node.feed).values()]


def check_one_compile(nodes, axes, oracle="onnxruntime", wrong_guesses=0, **tolerances):
    """The nodes differ only in their data and in the sizes of `axes`. Gives the loaded model.
    A wrong guess about sizes costs one more compile, at load."""
    model = load(with_open_axes(nodes[0], axes).model)
    for node in nodes:
        assert_same(outputs_of(model, node), getattr(node, oracle)(), **tolerances)
    assert model.compile_count == 1 + wrong_guesses
    return model
