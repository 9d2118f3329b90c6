"""The way of tensors to and from NumPy, DLPack and Python's own values."""

import contextlib
import operator
import sys
import weakref
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._core import ArgumentError, Tensor
from ._dtypes import EXTENDED, PACKED, numpy_type, type_name
from ._numbers import Number, Size
from ._packing import pack_bits, unpack_bits

NUMPY_TYPES = (np.ndarray, np.generic)
DLPACK_CPU, DLPACK_CUDA = 1, 2
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def asarray(
    obj: Any, /, *, dtype: DTypeLike | None = None, device: Any = None, copy: bool | None = None
) -> Tensor:
    """A tensor with the value of an array, a number, or nested lists of them.

    Python's floats get the default type, and its integers int64. An array keeps its type, and is
    copied, so that changing it later changes no tensor. With `copy=False` its memory is shared
    instead, and it is an error if that cannot be. One on a CUDA device stays there, unless `device`
    says otherwise.
    """
    if device is not None:
        return _moved(asarray(obj, dtype=dtype, copy=copy), device, copy)
    if isinstance(obj, Tensor):
        if dtype is None or type_name(dtype) == type_name(obj.dtype):
            return obj if copy is False else (_core._unborrowed if copy else _core._value)(obj)
        _refuse_copy(copy, "the element type changes")
        return _core.astype(obj, dtype, copy=bool(copy))
    if type(obj) is Number:
        return _core.astype(obj.tensor, float if dtype is None else dtype)
    if type(obj) is Size:
        return _core.full((), cast(int, obj), dtype=dtype)
    if isinstance(obj, list | tuple) and _holds_tensors(obj):
        _refuse_copy(copy, "it is a list")
        return _core.stack([asarray(item, dtype=dtype) for item in obj])
    if isinstance(obj, list | tuple | int | float | complex | str) and not isinstance(
        obj, np.generic
    ):
        _refuse_copy(copy, "it is no array")
        return from_numpy(_from_python(obj, dtype), copy=True)
    is_foreign = hasattr(obj, "__dlpack__") and not isinstance(obj, np.ndarray)
    tensor = (from_dlpack if is_foreign else from_numpy)(obj, copy=copy is not False)
    return asarray(tensor, dtype=dtype, copy=copy)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, if its layout allows.

    The array must not change while the tensor, or one still to be computed from it, is in use.
    """
    if is_on_cuda(x):
        tensor = _borrow_cuda(x)
        tensor = _core._own_copy(tensor) if copy else tensor
    else:
        tensor = from_numpy(view_dlpack(x), copy=copy)
    return tensor if device is None else _moved(tensor, device, copy)


def _moved(tensor: Tensor, device: Any, copy: bool | None) -> Tensor:
    moved = _core._placed(tensor, device)
    if _core._same_value(moved, tensor):
        return tensor
    _refuse_copy(copy, "it is on another device")
    return moved


def is_on_cuda(value: Any) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    return bool(value.__dlpack_device__()[0] == DLPACK_CUDA)


def _device_guard(source: Any, number: int) -> contextlib.AbstractContextManager[Any]:
    """PyTorch orders the stream of its current GPU, so that must be the one that holds `source`."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(source, torch.Tensor):
        return contextlib.nullcontext()
    return cast(contextlib.AbstractContextManager[Any], torch.cuda.device(number))


def _borrow_cuda(source: Any) -> Tensor:
    """The array's owner has Plait's stream wait for whatever is still writing to it."""
    number = source.__dlpack_device__()[1]
    stream = _core._cuda_stream(number)
    try:
        with _device_guard(source, number):
            capsule = source.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(
            f"this {type(source).__name__} gives no DLPack array: {error}"
        ) from None
    return _core._import_cuda(capsule)


def _refuse_copy(copy: bool | None, why: str) -> None:
    if copy is False:
        raise ValueError(f"copy=False cannot be met: {why}")


def _holds_tensors(items: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, items))
    if kinds & {Tensor, Number, Size}:
        return True
    return bool(kinds & {list, tuple}) and any(
        _holds_tensors(item) for item in items if isinstance(item, list | tuple)
    )


def _from_python(value: Any, dtype: DTypeLike | None) -> NDArray[Any]:
    try:
        array = np.asarray(value, dtype=None if dtype is None else numpy_type(type_name(dtype)))
    except (ValueError, TypeError, OverflowError) as error:
        raise ArgumentError(f"asarray: {error}") from None
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if dtype is not None or isinstance(value, NUMPY_TYPES):
        return array
    kind = {"float64": float, "complex128": complex}.get(array.dtype.name)
    return array if kind is None else array.astype(type_name(kind), copy=False)


def view_dlpack(source: Any) -> NDArray[Any]:
    try:
        array, is_bfloat16 = _core._import_dlpack(source)
    except TypeError:
        raise ArgumentError(
            f"this {type(source).__name__} gives no DLPack array on the CPU or a CUDA device "
            "(a PyTorch tensor that requires a gradient must be detached first)"
        ) from None
    view: NDArray[Any] = array.view(numpy_type("bfloat16")) if is_bfloat16 else array
    return view


def to_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The elements as Plait stores them: in place, if they already lie that way."""
    flat = np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C").reshape(-1)
    bits = PACKED.get(array.dtype.name)
    return flat.view(np.uint8) if bits is None else pack_bits(flat.view(np.uint8), bits)


def from_numpy(value: Any, *, copy: bool | None) -> Tensor:
    """With `copy=None`, it shares the memory if it can."""
    if np.ma.is_masked(value):
        raise ArgumentError("it has masked elements, whose values are ambiguous")
    array = np.asarray(value)
    is_text = array.dtype.kind == "O" and all(isinstance(item, str) for item in array.flat)
    if is_text or array.dtype.kind in "UT":
        _refuse_copy(copy, "it holds strings")
        return _core._from_strings(array.shape, array.reshape(-1).tolist())
    try:
        _core.can_cast(array.dtype, array.dtype)
    except TypeError:
        raise ArgumentError(f"it holds {array.dtype}, which is no element type of Plait") from None
    data = to_bytes(array)
    if array.size > 0 and not (array.flags.aligned and np.may_share_memory(data, array)):
        _refuse_copy(copy, "its elements are not contiguous, aligned and in native form")
    return _core._from_bytes(array.dtype, array.shape, data, bool(copy))


def to_numpy(tensor: Tensor, *, writable: bool = False) -> NDArray[Any]:
    """A view of the elements. Only the tensor's sole owner may ask for a writable one."""
    dtype = tensor.dtype
    if dtype.kind == "T":
        return np.array(_core._strings(tensor), dtype).reshape(tensor.shape)
    data = _core._bytes(tensor)
    if dtype.name in PACKED:
        data = unpack_bits(data, PACKED[dtype.name], tensor.size)
    data.flags.writeable = writable
    view: NDArray[Any] = data.view(dtype).reshape(tensor.shape)
    return view


# The rest are methods of Tensor.


def _refuse_to_cut_gradient(tensor: Tensor, reader: str) -> None:
    if _core._is_differentiated(tensor):
        raise ArgumentError(
            f"this tensor is being differentiated, and no derivative passes through {reader}: use "
            "Plait's own function, or give the other a rule with custom_vjp. To only look at the "
            "value, use stop_gradient, item or tolist"
        )


def as_numpy(
    tensor: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None
) -> NDArray[Any]:
    _refuse_to_cut_gradient(tensor, "NumPy")
    return np.array(to_numpy(tensor), dtype=dtype, copy=copy)


def dlpack_device(tensor: Tensor) -> tuple[int, int]:
    """No library shares OpenCL's buffers, so a tensor there is offered as a copy on the CPU."""
    kind, _, number = tensor.device.partition(":")
    return (DLPACK_CUDA, int(number or 0)) if kind == "cuda" else (DLPACK_CPU, 0)


def to_dlpack(tensor: Tensor, *, copy: bool | None = None, **options: Any) -> Any:
    _refuse_to_cut_gradient(tensor, "DLPack")
    kind, number = dlpack_device(tensor)
    exported: Any
    if kind == DLPACK_CUDA and (options.get("dl_device") or (kind,))[0] == kind:
        # 1 is the default stream. It serves too for -1, by which a consumer names none.
        stream = options.pop("stream", None)
        source = _core._own_copy(tensor) if copy else tensor
        exported = _core._export_cuda(source, number, 1 if stream in (None, -1) else stream)
    else:
        if copy is False and tensor.device != "cpu":
            raise BufferError(f"a tensor on {tensor.device} reaches the CPU only as a copy")
        exported = _core._export_dlpack(from_numpy(to_numpy(tensor), copy=True) if copy else tensor)
    return exported.__dlpack__(**options)


def namespace(tensor: Tensor, *, api_version: str | None = None) -> Any:
    if api_version not in (None, *API_VERSIONS):
        raise ValueError(f"version {api_version!r} of the array API is not one of {API_VERSIONS}")
    return sys.modules["plait"]


def _printable(tensor: Tensor) -> NDArray[Any] | None:
    if _core._is_traced(tensor) and _core._summary(tensor).endswith("(traced)"):
        return None
    array = to_numpy(tensor)
    if array.dtype.name not in EXTENDED:
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def show(tensor: Tensor) -> str:
    array = _printable(tensor)
    return _core._summary(tensor) if array is None else str(array)


def represent(tensor: Tensor) -> str:
    array = _printable(tensor)
    if array is None:
        return f"Tensor({_core._summary(tensor)})"
    elements = np.array2string(array, separator=", ", prefix="Tensor(")
    is_unclear = (array.size == 0 and array.ndim > 1) or array.size > np.get_printoptions()[
        "threshold"
    ]
    shape = f", shape={array.shape}" if is_unclear else ""
    return f"Tensor({elements}{shape}, dtype={type_name(tensor.dtype)})"


def format_tensor(tensor: Tensor, specification: str) -> str:
    return format(item(tensor), specification) if specification else show(tensor)


# Several objects may stand for one place, as a tied weight's do. A pickle has only one of them.
_pickled: "weakref.WeakValueDictionary[int, Tensor]" = weakref.WeakValueDictionary()


def reduce(tensor: Tensor) -> tuple[Any, ...]:
    first = _pickled.setdefault(_core._place_number(tensor), tensor)
    return (asarray, (np.array(tensor),)) if first is tensor else (operator.getitem, ([first], 0))


def deep_copy(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    copies: dict[int, tuple[Tensor, Tensor]] = memo.setdefault("plait", {})
    return copies.setdefault(_core._place_number(tensor), (tensor, asarray(tensor, copy=True)))[1]


def item(tensor: Tensor) -> Any:
    array = to_numpy(tensor)
    if array.size != 1:
        raise ArgumentError(
            f"a tensor of shape {array.shape} is not one value: use any, all or an index"
        )
    return array.item()


def to_list(tensor: Tensor) -> Any:
    return to_numpy(tensor).tolist()


def to_bool(tensor: Tensor) -> bool:
    return bool(item(tensor))


def to_int(tensor: Tensor) -> int:
    return int(item(tensor))


def to_float(tensor: Tensor) -> float:
    _refuse_to_cut_gradient(tensor, "a Python float")
    return float(item(tensor))


def to_complex(tensor: Tensor) -> complex:
    _refuse_to_cut_gradient(tensor, "a Python complex")
    return complex(item(tensor))


def to_rounded(tensor: Tensor, digits: int | None = None) -> Any:
    return round(item(tensor), digits)


def contains(tensor: Tensor, value: Any) -> bool:
    return bool(_core.any(tensor == value))


def to_index(tensor: Tensor) -> int:
    if tensor.ndim != 0 or not _core.isdtype(tensor.dtype, "integral"):
        raise TypeError("only an integer tensor of rank 0 is an index")
    return to_int(tensor)
