"""The counterpart of `onnxruntime.InferenceSession`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike, NDArray

from .._arrays import to_numpy
from .._core import ArgumentError
from .._model import ModelSource, TensorInfo, load

_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as ONNX Runtime describes one."""

    name: str
    type: str
    shape: list[int | str | None]


def _describe(info: TensorInfo) -> NodeArg:
    element = _ONNX_TYPE_NAMES.get(info.dtype.name, info.dtype.name)
    return NodeArg(info.name, f"tensor({element})", list(info.shape or ()))


class InferenceSession:
    """Runs an ONNX model, with NumPy arrays in and out.

    Of `sess_options`, only `intra_op_num_threads` is read. `providers`, if given, must include
    "CPUExecutionProvider".
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: object = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
    ) -> None:
        names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
        if names and "CPUExecutionProvider" not in names:
            raise ArgumentError(f"none of the providers {names} is there: use CPUExecutionProvider")
        threads = getattr(sess_options, "intra_op_num_threads", 0)
        self._model = load(path_or_bytes, threads=threads or None)

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(info) for info in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(info) for info in self._model.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: object = None,
    ) -> list[NDArray[Any]]:
        """Returns the named outputs, or all of them. `run_options` has no effect."""
        known = [info.name for info in self._model.outputs]
        for name in output_names or ():
            if name not in known:
                raise ArgumentError(f"the model has no output {name!r}: its outputs are {known}")
        results = self._model(input_feed)
        return [to_numpy(results[name], writable=True) for name in output_names or known]
