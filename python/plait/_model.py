"""Loading and calling models."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._arrays import from_numpy
from ._core import Tensor

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview


class TensorInfo(NamedTuple):
    """What a model declares about an input or output.

    Each size in `shape` is a number, a name, or None. `shape` is None if the rank is open too.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None


class Model:
    """A compiled model, from `plait.load`. Any number of threads may call it at once."""

    def __init__(self, handle: _core._Model) -> None:
        self._handle = handle
        self.inputs = tuple(TensorInfo(n, t, shape) for n, t, shape in handle.inputs)
        self.outputs = tuple(TensorInfo(n, t, shape) for n, t, shape in handle.outputs)
        self._input_types = {info.name: info.dtype for info in self.inputs}

    def __call__(
        self, inputs: Mapping[str, ArrayLike] | None = None, /, **named: ArrayLike
    ) -> dict[str, Tensor]:
        """Runs the model on inputs given by keyword, or in a mapping, or both.

        Inside `jit` or a transform such as `grad`, it becomes part of the traced program.
        """
        results = self._handle.run(self._borrow_all(inputs, named))
        return {info.name: result for info, result in zip(self.outputs, results, strict=True)}

    def explain(self, inputs: Mapping[str, ArrayLike] | None = None, /, **named: ArrayLike) -> str:
        """For such inputs: the kernels, what each fused, why values are stored, and peak memory."""
        return self._handle.explain(self._borrow_all(inputs, named))

    @property
    def compile_count(self) -> int:
        """How often the model has been compiled. A new batch size or length does not add to it."""
        return self._handle.compile_count

    def _borrow_all(
        self, inputs: Mapping[str, ArrayLike] | None, named: Mapping[str, ArrayLike]
    ) -> dict[str, Tensor]:
        if inputs is not None and not hasattr(inputs, "items"):
            raise _core.ArgumentError(
                f"inputs go by name, not by position: the model takes {list(self._input_types)}"
            )
        tensors = {}
        for name, value in (*(inputs.items() if inputs else ()), *named.items()):
            if name in tensors:
                raise _core.ArgumentError(f"the input {name!r} is given twice")
            try:
                tensors[str(name)] = _borrow(value, self._input_types.get(name))
            except (ValueError, TypeError, OverflowError, _core.Error) as error:
                raise _core.ArgumentError(f"input {name!r}: {error}") from None
        return tensors


def _borrow(value: ArrayLike, expected: np.dtype[Any] | None) -> Tensor:
    """`value` as a tensor for the length of one call, copied only if its layout requires it."""
    if isinstance(value, Tensor):
        return value
    array = np.asanyarray(value)
    if expected is not None and expected.kind == "T" and array.dtype.kind in "OSUT":
        return from_numpy(_as_text(array), copy=True)
    if array.dtype.kind in "OSUT":
        raise ValueError(f"it holds {array.dtype}, not numbers")
    # Python's own numbers have no width, so they take the one that the model wants.
    is_plain = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
    if is_plain and expected is not None:
        converted = np.asarray(value, dtype=expected)
        if expected.kind in "fV" or np.array_equal(converted, array):
            array = converted
    # A traced program outlasts the call.
    return from_numpy(array, copy=_core._runs_inline() or None)


def _as_text(array: NDArray[Any]) -> NDArray[Any]:
    """ONNX's strings come as `str` or as UTF-8 bytes, often in an array of objects."""
    strings = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    return np.array(strings, np.dtypes.StringDType(coerce=False)).reshape(array.shape)


def load(source: ModelSource, device: str = "cpu", threads: int | None = None) -> Model:
    """Reads and compiles an ONNX model, given as a path or as its bytes.

    `device` is "cpu", or "reference" for a slow interpreter to check results against.
    `threads` defaults to PLAIT_THREADS, or else to every core that the process may use.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_core._load(bytes(source), False, device, threads))
    if not isinstance(source, str | os.PathLike):
        raise _core.ArgumentError(f"expected a path or bytes, got {type(source).__name__}")
    return Model(_core._load(os.fsencode(source), True, device, threads))
