"""Rewrites of an ONNX file, from the path `source` to the path `result`."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper


def to_float16(source: Path, result: Path) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(result))


def as_product_and_sum(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Rewrites a plain Gemm as MatMul and Add, and leaves any other node as it is."""
    plain = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    if node.op_type != "Gemm" or len(node.input) != 3:
        return [node]
    if any(helper.get_attribute_value(x) != plain[x.name] for x in node.attribute):
        return [node]
    product = f"{node.output[0]}/product"
    return [
        helper.make_node("MatMul", node.input[:2], [product], product),
        helper.make_node("Add", [product, node.input[2]], node.output, node.name),
    ]


def to_int4(source: Path, result: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    # The quantiser declares opset 21, for its 4-bit type, but leaves the nodes as they are.
    model = onnx.version_converter.convert_version(onnx.load(source), 21)
    # The quantiser also passes over Gemm.
    nodes = [part for node in model.graph.node for part in as_product_and_sum(node)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    quantiser = MatMulNBitsQuantizer(
        model, block_size=32, op_types_to_quantize=("MatMul", "Gather")
    )
    quantiser.process()
    quantiser.model.save_model_to_file(str(result))


def to_rounded_activations(source: Path, result: Path) -> None:
    """Allows the products of 4-bit weights to round their other operand to int8."""
    model = onnx.load(source)
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            others = [x for x in node.attribute if x.name != "accuracy_level"]
            del node.attribute[:]
            node.attribute.extend([*others, helper.make_attribute("accuracy_level", 4)])
    onnx.save(model, result)


def to_qdq(source: Path, result: Path, calibration: Sequence[Mapping[str, Any]]) -> None:
    from onnxruntime import quantization

    feeds = iter(calibration)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Mapping[str, Any] | None:
            return next(feeds, None)

    # The quantiser would write its scratch files beside a path, where others may be reading.
    quantization.quantize_static(
        onnx.load(source),
        result,
        Reader(),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        weight_type=quantization.QuantType.QInt8,
        activation_type=quantization.QuantType.QUInt8,
    )


def to_tuned(source: Path, result: Path, family: str) -> None:
    """Runs ONNX Runtime's offline optimiser for transformers, which fuses whole layers."""
    optimizer = [sys.executable, "-m", "onnxruntime.transformers.optimizer", "--opt_level=0"]
    arguments = [f"--model_type={family}", f"--input={source}", f"--output={result}"]
    subprocess.run([*optimizer, *arguments], check=True, capture_output=True)


def to_fixed_shapes(source: Path, result: Path, feed: Mapping[str, Any]) -> None:
    model = onnx.load(source)
    for declared in model.graph.input:
        dimensions = declared.type.tensor_type.shape.dim
        for dimension, size in zip(dimensions, feed[declared.name].shape, strict=True):
            dimension.dim_value = size
    onnx.save(model, result)
