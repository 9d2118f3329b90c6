"""Tensors, and their way to and from NumPy."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _core


class Tensor:
    """An immutable array that a model returned. `np.asarray(tensor)` is a read-only view."""

    def __init__(self, handle: _core.Tensor) -> None:
        self._handle = handle

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._handle.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_type(self._handle.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        view = to_numpy(self._handle, writable=False)
        return np.array(view, dtype=dtype) if copy else np.asarray(view, dtype=dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_numpy, (np.array(self),)

    def __repr__(self) -> str:
        return f"Tensor({np.array2string(np.asarray(self), prefix='Tensor(')}, dtype={self.dtype})"


def _from_numpy(array: NDArray[Any]) -> Tensor:
    return Tensor(borrow(array.copy(), None))


def numpy_type(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes  # It takes longer to import than a model does to load.

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def to_numpy(handle: _core.Tensor, *, writable: bool) -> NDArray[Any]:
    """A view of the elements. Only the tensor's sole owner may ask for a writable one."""
    data = handle.data()
    data.flags.writeable = writable
    return data.view(numpy_type(handle.dtype)).reshape(handle.shape)


def borrow(value: ArrayLike, expected: np.dtype[Any] | None) -> _core.Tensor:
    """`value` as a tensor for the length of one call, copied only if its layout requires it."""
    if np.ma.is_masked(value):
        raise ValueError("it has masked elements, whose values are ambiguous")
    array = np.asarray(value)
    if array.dtype.kind in "OSUT":
        raise ValueError(f"it holds {array.dtype}, not numbers")
    # Python's own numbers have no width, so they take the one that the model wants.
    is_plain = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
    if is_plain and expected is not None:
        converted = np.asarray(value, dtype=expected)
        if expected.kind in "fV" or np.array_equal(converted, array):
            array = converted
    array = np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")
    return _core.Tensor.borrow(array.dtype.name, array.shape, array.reshape(-1).view(np.uint8))
