"""How tensors cross between PyTorch and Plait, uncopied, and whose threads compute."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch

from .. import _core
from .._arrays import from_dlpack
from .._compute import reindex
from .._core import Tensor
from .._numbers import Number
from ._lowerings import RefusalError
from ._nodes import Order, dense_order, inverse


class Layout(NamedTuple):
    """What a program must know of an argument, besides the tensors and sizes that it is given."""

    kind: Literal["plain", "permuted", "strided", "size", "float", "fixed"]
    # The order, the rank, or the fixed value.
    detail: Any = None


_PLAIN, _SIZE, _FLOAT = Layout("plain"), Layout("size"), Layout("float")
_PROCESS_AT_IMPORT = os.getpid()


def _borrow(tensor: Any) -> Tensor:
    if tensor.is_cpu:
        return _core._borrow_capsule(torch._C._to_dlpack(tensor))
    return from_dlpack(tensor.detach())


def take_apart(value: Any, leaves: list[Any]) -> Layout:
    """Adds what a program takes for `value` to `leaves`."""
    if not isinstance(value, torch.Tensor):
        if not isinstance(value, float) and not _core._is_size(value):
            return Layout("fixed", value)
        leaves.append(value)
        return _FLOAT if isinstance(value, float) else _SIZE
    # DLPack cannot say any of these, and nothing guards a gradient against them.
    if value.is_conj() or value.is_neg() or value._is_zerotensor():
        value = value.clone()
    if value.is_contiguous():
        leaves.append(_borrow(value))
        return _PLAIN
    sizes, strides = value.shape, value.stride()
    order = dense_order(sizes, strides)
    if order is not None:
        leaves.append(_borrow(value.detach().permute(order)))
        return Layout("permuted", order)
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    leaves += [_borrow(value.detach().as_strided((span,), (1,))), *sizes, *strides]
    return Layout("strided", len(sizes))


def _unknown() -> float:
    raise RefusalError("it needs the value of a float that changes from call to call")


def put_together(layout: Layout, leaves: Iterator[Tensor]) -> Any:
    """The argument again, inside a program. There an integer is the size of an empty tensor."""
    if layout.kind == "fixed":
        return layout.detail
    first = next(leaves)
    if layout.kind == "size":
        return first.shape[0]
    if layout.kind == "float":
        return Number(first, _unknown)
    if layout.kind == "permuted":
        return _core.permute_dims(first, inverse(layout.detail))
    if layout.kind == "strided":
        sizes, strides = ([next(leaves).shape[0] for _ in range(layout.detail)] for _ in range(2))
        return reindex(first, sizes, lambda *at: sum(map(_core.multiply, at, strides)))
    return first


def to_torch(tensor: Tensor, order: Order, is_on_cpu: bool) -> Any:
    """`tensor` has the axes of the result in this order."""
    if is_on_cpu:
        return torch._C._from_dlpack(_core._lend_capsule(tensor, order))
    return torch.from_dlpack(tensor).permute(inverse(order)).detach()


def in_order(tensor: Any, order: Order) -> Any:
    return tensor.permute(order).contiguous().permute(inverse(order))


@functools.cache
def _openmp_functions() -> tuple[int, int] | None:
    """Two functions of PyTorch's OpenMP library, which GNU's, LLVM's and Intel's all have."""
    library = ctypes.CDLL(torch._C.__file__)
    if not torch.backends.openmp.is_available() or not hasattr(library, "GOMP_parallel"):
        return None
    parallel, number = (
        ctypes.cast(function, ctypes.c_void_p).value or 0
        for function in (library.GOMP_parallel, library.omp_get_thread_num)
    )
    return parallel, number


@functools.cache
def _is_forked(process: int) -> bool:
    """Linux flags a process from its fork to its exec, which shows a fork before this import."""
    forked_without_exec = 0x40
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return process != _PROCESS_AT_IMPORT
    return process != _PROCESS_AT_IMPORT or bool(int(fields[6]) & forked_without_exec)


def on_threads_of_torch(threads: int) -> contextlib.AbstractContextManager[Any]:
    """Two pools would each spin for a while after their work, on the cores that the other needs."""
    functions = _openmp_functions()
    # The threads of OpenMP do not survive a fork, and GNU's library would wait for them for ever.
    if functions is None or _is_forked(os.getpid()):
        return contextlib.nullcontext()
    return contextlib.closing(_core._OpenMpScope(*functions, threads))
