"""The interface of `onnx.backend`, which ONNX's own tests use. It needs the `onnx` package.

A device is "CPU", "CUDA" or "CUDA:1" as ONNX spells them, or any other name that Plait has for one.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

# This module also runs as `onnxruntime.backend`, so its imports are absolute.
from plait._core import ArgumentError, UnsupportedError
from plait._devices import devices
from plait._model import Model, load
from plait.onnx._session import to_value
from plait.onnx._types import type_number

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


def __dir__() -> list[str]:
    return __all__


def _device_name(device: str) -> str:
    return device.lower().removesuffix(":0")


def _device_names() -> list[str]:
    return [info.name for info in devices() if info.is_available]


class BackendRep(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._results: Any = base.namedtupledict("Outputs", [info.name for info in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs in a list, by name, or a single one alone. Outputs go by either too."""
        results = self.model(_by_name([info.name for info in self.model.inputs], inputs))
        values = [to_value(results[info.name]) for info in self.model.outputs]
        outputs: tuple[Any, ...] = self._results(*values)
        return outputs


def _by_name(names: list[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) > len(names):
        raise ArgumentError(f"there are {len(values)} inputs, but the model takes {names}")
    # Optional ones may be left off the end. The model names any other that is missing.
    return dict(zip(names, values, strict=False))


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    if not isinstance(value, list):
        array = np.asarray(value)
        return helper.make_tensor_value_info(name, type_number(array.dtype), array.shape)
    if not value:
        raise ArgumentError(f"input {name!r}: an empty sequence does not tell its element type")
    element = type_number(np.asarray(value[0]).dtype)
    return helper.make_tensor_sequence_value_info(name, element, None)


def _newest_opset(domain: str) -> int:
    versions = [s.since_version for s in onnx.defs.get_all_schemas() if s.domain == domain]
    return max(versions, default=1)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return (
            _device_name(device) in ("cpu", "reference") or _device_name(device) in _device_names()
        )

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model loads. Finding out costs as much as `prepare`."""
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(f"there is no device {device!r}: use one of {_device_names()}")
        return BackendRep(load(model.SerializeToString(), _device_name(device)))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs the node in the newest opset, or in `opset_version`. It needs no `outputs_info`."""
        feed = _by_name([name for name in node.input if name], inputs)
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_declare(name, value) for name, value in feed.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        versions = {"": onnx.defs.onnx_opset_version()}
        versions[node.domain] = kwargs.get("opset_version") or _newest_opset(node.domain)
        opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
        return cls.run_model(helper.make_model(graph, opset_imports=opsets), feed, device)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
