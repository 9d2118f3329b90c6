"""Small ONNX files, written from a formula."""

from collections.abc import Callable
from pathlib import Path

import onnx
from onnx import helper

from bench.harness.workloads import Feed
from tests.support.encoders import GraphBuilder


def save_graph(path: Path, formula: Callable[..., str], feed: Feed) -> Path:
    """The file for `formula(op, *inputs)` on floats. Its rows are open if `feed` has none."""
    op = GraphBuilder()
    result = formula(op, *feed)
    inputs = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [n or "rows" for n in x.shape])
        for name, x in feed.items()
    ]
    output = helper.make_empty_tensor_value_info(result)
    onnx.save(op.finish(inputs, [output], opset=20), path)
    return path
