"""Model files that go past each limit. The protobuf package would be too slow, or refuse."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.support.graph_builder import GraphBuilder

HUGE_RANK = 300_000


def field(number: int, payload: bytes) -> bytes:
    """Encodes a length-delimited protobuf field, of a number below 16."""
    size, header = len(payload), bytes([number << 3 | 2])
    while size > 127:
        header, size = header + bytes([size & 127 | 128]), size >> 7
    return header + bytes([size]) + payload


def many_nodes() -> bytes:
    node = helper.make_node("LeakyRelu", ["AAAAAAA"], ["BBBBBBB"], "/layer/BBBBBBB", alpha=0.5)
    pattern = field(1, node.SerializeToString())
    nodes = (
        pattern.replace(b"AAAAAAA", b"%07d" % n).replace(b"BBBBBBB", b"%07d" % (n + 1))
        for n in range(1_000_001)
    )
    return field(7, b"".join(nodes))


def nested_subgraphs() -> bytes:
    graph = b""
    for _ in range(2000):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return field(7, graph)


def on_x(op: GraphBuilder, output: str, shape: list[int]) -> onnx.ModelProto:
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    return op.finish([x], [helper.make_empty_tensor_value_info(output)], opset=20)


def nested_functions(depth: int, calls: int) -> bytes:
    """Each function calls the next one `calls` times, and the last negates."""

    def calling(level: int) -> list[onnx.NodeProto]:
        name, domain = (f"f{level}", "local") if level < depth else ("Neg", "")
        values = ["x", *(f"t{n}" for n in range(calls - 1)), "y"]
        return [
            helper.make_node(name, [values[n]], [values[n + 1]], domain=domain)
            for n in range(calls)
        ]

    op = GraphBuilder()
    op.nodes = calling(0)
    model = on_x(op, "y", [3])
    model.opset_import.add(domain="local", version=1)
    model.functions.extend(
        helper.make_function("local", f"f{n}", ["x"], ["y"], calling(n + 1), model.opset_import)
        for n in range(depth)
    )
    return bytes(model.SerializeToString())


def one_node(operator: str, shape: list[int], *operands: np.ndarray) -> bytes:
    op = GraphBuilder()
    return bytes(on_x(op, op(operator, "x", *operands), shape).SerializeToString())


def shape_from_data() -> bytes:
    op = GraphBuilder()
    sizes = op("Cast", op("CumSum", "x", 0), to=TensorProto.INT64)
    return bytes(on_x(op, op("ConstantOfShape", sizes), [60_000]).SerializeToString())


class Excess(NamedTuple):
    # The refusal must contain these words.
    limit: str
    build: Callable[[], bytes]


RANK, NODES, DEPTH = "limit of rank 16", "limit of 1000000 nodes", "limit of 64 deep"
PAST_LIMITS = {
    "rank-declared": Excess(RANK, lambda: one_node("Neg", [1] * HUGE_RANK)),
    "rank-unsqueezed": Excess(RANK, lambda: one_node("Unsqueeze", [], np.arange(HUGE_RANK))),
    "rank-reshaped": Excess(RANK, lambda: one_node("Reshape", [1], np.ones(HUGE_RANK, "i8"))),
    "rank-expanded": Excess(RANK, lambda: one_node("Expand", [1], np.ones(60_000, "i8"))),
    "rank-from-data": Excess(RANK, shape_from_data),
    "nodes-listed": Excess(NODES, many_nodes),
    "nodes-in-functions": Excess(NODES, lambda: nested_functions(60, 2)),
    "depth-subgraphs": Excess(DEPTH, nested_subgraphs),
    "depth-functions": Excess(DEPTH, lambda: nested_functions(65, 1)),
}
