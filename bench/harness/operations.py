"""Counts the operations and the bytes of weights that an ONNX file asks of a machine."""

import math
from pathlib import Path

import onnx
import onnxruntime
from onnx import helper

from bench.models import Feed

PRODUCTS = {"Conv", "Gemm", "MatMul"}


def shapes_of(model: onnx.ModelProto, names: set[str], feed: Feed) -> dict[str, list[int]]:
    """Runs the model to learn the shapes, since inference loses track of computed ones."""
    outputs = [f"{name}/shape" for name in names]
    del model.graph.output[:]
    for name, output in zip(names, outputs, strict=True):
        model.graph.node.append(helper.make_node("Shape", [name], [output]))
        model.graph.output.append(helper.make_empty_tensor_value_info(output))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    shapes = onnxruntime.InferenceSession(model.SerializeToString(), options).run(outputs, feed)
    return {name: shape.tolist() for name, shape in zip(names, shapes, strict=True)}


def terms(node: onnx.NodeProto, shapes: dict[str, list[int]]) -> int:
    """How many products are summed into one element of the node's result."""
    if node.op_type == "Conv":
        return math.prod(shapes[node.input[1]][1:])
    is_transposed = any(x.name == "transA" and x.i for x in node.attribute)
    return shapes[node.input[0]][0 if is_transposed else -1]


def count_operations(path: Path, feed: Feed) -> int:
    """Counts the operations of direct convolutions and of products, attention's two included."""
    model = onnx.load(path)
    nodes = [node for node in model.graph.node if node.op_type in PRODUCTS]
    shapes = shapes_of(model, {x for node in nodes for x in (*node.input[:2], *node.output)}, feed)
    return sum(2 * math.prod(shapes[node.output[0]]) * terms(node, shapes) for node in nodes)


def weight_bytes(path: Path) -> int:
    """Counts the weights that every call reads whole, and so no table that is only looked up."""
    graph = onnx.load(path).graph
    read = {name for node in graph.node if "Gather" not in node.op_type for name in node.input}
    return sum(onnx.numpy_helper.to_array(x).nbytes for x in graph.initializer if x.name in read)


def named_sizes(path: Path, feed: Feed) -> dict[str, int]:
    """Returns the size that `feed` gives to each of the file's open dimensions."""
    return {
        axis.dim_param: size
        for x in onnx.load(path).graph.input
        for axis, size in zip(x.type.tensor_type.shape.dim, feed[x.name].shape, strict=True)
        if axis.dim_param
    }
