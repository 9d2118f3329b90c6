"""Writes ONNX graphs from formulas."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper


class GraphBuilder:
    """Collects ONNX nodes. An operand that is not a name becomes an initializer."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []

    def __call__(self, operator: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        output = f"{operator}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def constant(self, value: ArrayLike) -> str:
        name = f"constant_{len(self.initializers)}"
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def finish(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto], opset: int
    ) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "graph", inputs, outputs, self.initializers)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def save_graph(path: Path, formula: Callable[..., str], feed: dict[str, NDArray[Any]]) -> Path:
    """Saves `formula(op, *inputs)` on floats as a model. Its rows are open if `feed` has none."""
    op = GraphBuilder()
    result = formula(op, *feed)
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [n or "rows" for n in x.shape])
        for name, x in feed.items()
    ]
    output = helper.make_empty_tensor_value_info(result)
    onnx.save(op.finish(inputs, [output], opset=20), path)
    return path
