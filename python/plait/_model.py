"""Loading and calling models."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._arrays import from_dlpack, from_numpy, is_on_cuda
from ._core import Tensor

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview
Input = ArrayLike | Sequence[ArrayLike] | Mapping[Any, Any] | None
Feed = Mapping[str, Input]
# A map goes to the library as its keys and its values.
_Borrowed = Tensor | list[Tensor] | tuple[Tensor, Tensor] | None


class _TensorFields(NamedTuple):
    name: str
    dtype: np.dtype[Any] | Any
    shape: tuple[int | str | None, ...] | None


class TensorInfo(_TensorFields):
    """What a model declares about an input or output: its `name`, `dtype` and `shape`.

    Each size in `shape` is a number, a name, or None. `shape` is None if the rank is open too.
    For a sequence, they describe each of its tensors. `dtype` is None for an output whose type the
    model neither declares nor shows without real inputs. A map, or a sequence of maps, has keys of
    `key_dtype` and values of `dtype`.
    """

    is_sequence = False
    is_optional = False
    key_dtype: np.dtype[Any] | None = None
    # This keeps what the file calls a free axis, such as "?".
    _written_shape: tuple[int | str | None, ...] | None = None


class ModelMetadata(NamedTuple):
    """What a model's file says about it."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    properties: dict[str, str]


def _infos(described: list[Any]) -> tuple[TensorInfo, ...]:
    infos = tuple(TensorInfo(*fields[:3]) for fields in described)
    for info, fields in zip(infos, described, strict=True):
        info.is_sequence, info.is_optional, info.key_dtype, info._written_shape = fields[3:]
    return infos


def log(message: str) -> None:
    logging.getLogger("plait").info("%s", message)


def to_dicts(keys: Tensor, values: Tensor) -> dict[Any, Any] | list[dict[Any, Any]]:
    """A map, or a list of maps if `values` has a row for each."""
    names, rows = np.asarray(keys).tolist(), np.asarray(values).tolist()
    if values.ndim == 1:
        return dict(zip(names, rows, strict=True))
    return [dict(zip(names, row, strict=True)) for row in rows]


class Model:
    """A compiled model, from `plait.load`. Any number of threads may call it at once.

    `overridable` lists the weights that a call may replace, by giving them as inputs.
    """

    def __init__(self, handle: _core._Model) -> None:
        self._handle = handle
        self.inputs = _infos(handle.inputs)
        self.outputs = _infos(handle.outputs)
        self.overridable = _infos(handle.overridable)
        self.metadata = ModelMetadata(*handle.metadata)
        self._declared = {info.name: info for info in (*self.inputs, *self.overridable)}

    def __call__(self, inputs: Feed | None = None, /, **named: Input) -> dict[str, Any]:
        """Runs the model on inputs given by keyword, or in a mapping, or both.

        Each output is a Tensor. Both ways, a sequence is a list, a map is a dict, and an absent
        optional is None. Inside `jit` or a transform such as `grad`, it becomes part of the traced
        program.
        """
        results = self._handle.run(self._merged(inputs, named), self._borrow_input)
        return {
            info.name: to_dicts(*result) if isinstance(result, tuple) else result
            for info, result in zip(self.outputs, results, strict=True)
        }

    def explain(self, inputs: Feed | None = None, /, **named: Input) -> str:
        """For such inputs: the kernels, what each fused, why values are stored, and peak memory."""
        return self._handle.explain(self._borrow_tensors(inputs, named))

    def peak_memory(self, inputs: Feed | None = None, /, **named: Input) -> int:
        """The bytes of working memory and outputs that a call on such inputs takes."""
        return self._handle.peak_memory(self._borrow_tensors(inputs, named))

    def check(self, inputs: Feed | None = None, /, **named: Input) -> str | None:
        """Runs the model beside the reference interpreter, which is slow, and names the first node
        where the two part or a NaN appears. Gives None if all is well."""
        return self._handle.check(self._borrow_tensors(inputs, named))

    @property
    def compile_count(self) -> int:
        """How often the model has been compiled. A new batch size or length does not add to it."""
        return self._handle.compile_count

    def _merged(self, inputs: Feed | None, named: Feed) -> dict[str, Any]:
        if inputs is not None and not hasattr(inputs, "items"):
            names = [info.name for info in self.inputs]
            raise _core.ArgumentError(
                f"inputs go by name, not by position: the model takes {names}"
            )
        values = dict(inputs.items()) if inputs else {}
        for name, value in named.items():
            if name in values:
                raise _core.ArgumentError(f"the input {name!r} is given twice")
            values[name] = value
        return values

    def _borrow_input(self, name: str, value: Any) -> _Borrowed:
        try:
            return _borrow_value(value, self._declared.get(name))
        except (ValueError, TypeError, OverflowError, _core.Error) as error:
            raise _core.ArgumentError(f"input {name!r}: {error}") from None

    def _borrow_tensors(self, inputs: Feed | None, named: Feed) -> dict[str, Any]:
        given = self._merged(inputs, named)
        values = {str(name): self._borrow_input(name, value) for name, value in given.items()}
        if any(isinstance(value, list | tuple) for value in values.values()):
            raise _core.UnsupportedError("a model that takes a sequence or a map can only be run")
        return {name: value for name, value in values.items() if value is not None}


def _borrow_value(value: Any, info: TensorInfo | None) -> _Borrowed:
    if info is None:
        return None
    if value is None and info.is_optional:
        return None
    if info.key_dtype is not None:
        return _borrow_map(value, info.key_dtype, info.dtype)
    if not info.is_sequence:
        return _borrow(value, info.dtype)
    if not isinstance(value, list | tuple):
        raise TypeError(f"a sequence is a list of arrays, not {type(value).__name__}")
    return [_borrow(item, info.dtype) for item in value]


def _borrow_map(value: Any, key_dtype: np.dtype[Any], dtype: np.dtype[Any]) -> _Borrowed:
    # ONNX Runtime also takes a batch that consists of one map.
    if isinstance(value, list | np.ndarray) and len(value) == 1:
        value = value[0]
    if not isinstance(value, Mapping):
        raise TypeError(f"a map is one dict, not {type(value).__name__}")
    keys = list(value) or np.empty(0, key_dtype)
    return _borrow(keys, key_dtype), _borrow(list(value.values()) or np.empty(0, dtype), dtype)


def _borrow(value: ArrayLike, expected: np.dtype[Any]) -> Tensor:
    """`value` as a tensor for the length of one call, copied only if its layout requires it."""
    if isinstance(value, Tensor):
        return value
    if is_on_cuda(value):
        return from_dlpack(value)
    array = np.asanyarray(value)
    if expected.kind == "T" and array.dtype.kind in "OSUT":
        return from_numpy(_as_text(array), copy=True)
    if array.dtype.kind in "OSUT":
        raise ValueError(f"it holds {array.dtype}, not numbers")
    # Python's own numbers have no width, so they take the one that the model wants.
    is_plain = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
    if is_plain:
        converted = np.asarray(value, dtype=expected)
        if expected.kind in "fV" or np.array_equal(converted, array):
            array = converted
    # A traced program outlasts the call.
    return from_numpy(array, copy=_core._runs_inline() or None)


def _as_text(array: NDArray[Any]) -> NDArray[Any]:
    """ONNX's strings come as `str` or as UTF-8 bytes, often in an array of objects."""
    return np.array([*map(_as_string, array.flat)], np.dtypes.StringDType()).reshape(array.shape)


def _as_string(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode()
    # pandas has these for a missing string, and converted pipelines expect them spelled out.
    if isinstance(item, str) or item is None or (isinstance(item, float) and np.isnan(item)):
        return str(item)
    raise TypeError(f"it holds {type(item).__name__} among its strings")


def load(
    source: ModelSource,
    device: str = "cpu",
    threads: int | None = None,
    *,
    strict: bool = False,
    allow_tf32: bool = False,
    cuda_graphs: bool = True,
    native_random: bool = False,
    allow_bfloat16: bool = False,
    max_compiles: int | None = None,
    seed: int | None = None,
) -> Model:
    """Reads and compiles an ONNX model by its path or its bytes, or a Paddle 3 one by its path.

    `device` and the keywords are as for `use_device`. A GPU keeps the outputs.
    `threads` defaults to PLAIT_THREADS, or else to every core that the process may use.
    A call that would take `compile_count` past `max_compiles` raises UnsupportedError instead.
    `seed` seeds the random operators that have no seed of their own.
    """
    options = _core._DeviceOptions(
        strict, allow_tf32, cuda_graphs, native_random, allow_bfloat16=allow_bfloat16
    )
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        raise _core.ArgumentError(f"expected a path or bytes, got {type(source).__name__}")
    is_path = isinstance(source, str | os.PathLike)
    given = os.fsencode(source) if isinstance(source, str | os.PathLike) else bytes(source)
    return Model(_core._load(given, is_path, device, threads, options, max_compiles, seed))
