"""The counterpart of `onnxruntime.IOBinding`."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._core import ArgumentError
from ._environment import check_device
from ._options import RunOptions
from ._types import raw_dtype
from ._values import OrtValue, Value, unwrap

if TYPE_CHECKING:
    from ._session import InferenceSession


def _at_address(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> OrtValue:
    dtype = raw_dtype(element_type)
    if min(shape, default=0) < 0:
        raise ArgumentError(f"the shape {list(shape)} has a negative size")
    size = math.prod(shape) * dtype.itemsize
    if size > 0 and not address:
        raise ArgumentError("the buffer's address is null")
    memory: Any = (ctypes.c_char * size).from_address(address) if size > 0 else bytearray()
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))


class IOBinding:
    """Inputs and outputs that stay from one run to the next.

    Each run reads the bound inputs as they then are, and copies into the outputs that have memory.
    Memory that is bound by its address must outlive the runs.
    """

    def __init__(self, session: "InferenceSession") -> None:
        known = [*session.get_inputs(), *session.get_overridable_initializers()]
        self._input_names = [argument.name for argument in known]
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        if name not in self._input_names:
            raise ArgumentError(f"the model has no input {name!r}: it takes {self._input_names}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, unwrap(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_ortvalue_input(name, _at_address(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives the output new memory."""
        check_device(device_type)
        if buffer_ptr is None:
            self._targets[name], self._results[name] = None, OrtValue(None)
        elif element_type is None or shape is None:
            raise ValueError("a buffer needs its element type and its shape")
        else:
            self.bind_ortvalue_output(name, _at_address(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Value]:
        values = map(unwrap, self.get_outputs())
        return [None if value is None else value.copy() for value in values]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Has no effect: a run is over when it returns."""

    def synchronize_outputs(self) -> None:
        """Has no effect: a run is over when it returns."""

    def _run(self, session: "InferenceSession", options: RunOptions | None) -> None:
        if not self._targets:
            raise ArgumentError("no output is bound")
        results = session.run_with_ort_values(list(self._targets), self._inputs, options)
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if target is None:
                self._results[name] = result
                continue
            try:
                target.update_inplace(result)
            except ArgumentError as error:
                raise ArgumentError(f"output {name!r}: {error}") from None
