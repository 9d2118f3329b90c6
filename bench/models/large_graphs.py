"""ONNX models of about a given number of nodes, in shapes that could make a compile quadratic."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.support.encoders import Encoder
from tests.support.graph_builder import GraphBuilder

WIDTH = 8


def finish(op: GraphBuilder, inputs: list[str], outputs: list[str]) -> onnx.ModelProto:
    def declare(names: list[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["n", WIDTH]) for x in names]

    return op.finish(declare(inputs), declare(outputs), opset=20)


def draws(*shape: int) -> Callable[[], np.ndarray]:
    random = np.random.default_rng(0)
    return lambda: random.uniform(-0.3, 0.3, shape).astype(np.float32)


def chain(nodes: int) -> onnx.ModelProto:
    """Builds elementwise steps, one after another."""
    op, x, weights = GraphBuilder(), "x", draws(WIDTH)
    for _ in range(nodes // 2):
        x = op("Abs", op("Sub", x, weights()))
    return finish(op, ["x"], [x])


def residual(nodes: int) -> onnx.ModelProto:
    """Builds dense layers, each of which also reads the input and the last layer's."""
    op, x, weights = GraphBuilder(), "x", draws(WIDTH, WIDTH)
    for _ in range(nodes // 4):
        x = op("Tanh", op("Add", op("Add", op("MatMul", x, weights()), x), "x"))
    return finish(op, ["x"], [x])


def branches(op: GraphBuilder, inputs: list[str]) -> list[str]:
    weights = draws(WIDTH)
    return [op("Relu", op("Mul", x, weights())) for x in inputs]


def summed(nodes: int) -> onnx.ModelProto:
    op = GraphBuilder()
    return finish(op, ["x"], [op("Sum", *branches(op, ["x"] * (nodes // 2)))])


def joined(nodes: int) -> onnx.ModelProto:
    op = GraphBuilder()
    return finish(op, ["x"], [op("Concat", *branches(op, ["x"] * (nodes // 2)), axis=0)])


def apart(nodes: int) -> onnx.ModelProto:
    """Each branch has an input and an output of its own."""
    op, inputs = GraphBuilder(), [f"x{n}" for n in range(nodes // 2)]
    return finish(op, inputs, branches(op, inputs))


def heads(nodes: int) -> onnx.ModelProto:
    """Builds products of one input, each of which is an output."""
    op, weights = GraphBuilder(), draws(WIDTH, WIDTH)
    outputs = [op("Softmax", op("MatMul", "x", weights())) for _ in range(nodes // 2)]
    return finish(op, ["x"], outputs)


def transformer(nodes: int) -> onnx.ModelProto:
    def encoder(layers: int) -> onnx.ModelProto:
        return Encoder(layers, width=16, heads=2, hidden=32, vocabulary=100).build()

    return encoder(nodes // (len(encoder(2).graph.node) - len(encoder(1).graph.node)))


GRAPHS: dict[str, Callable[[int], onnx.ModelProto]] = {
    "deep-chain": chain,
    "deep-residual": residual,
    "wide-sum": summed,
    "wide-concat": joined,
    "wide-apart": apart,
    "wide-heads": heads,
    "transformer": transformer,
}
