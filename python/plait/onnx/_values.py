"""The counterpart of `onnxruntime.OrtValue`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._arrays import view_dlpack
from .._core import ArgumentError
from ._environment import check_device
from ._types import element_bits, raw_dtype, tensor_type, to_dtype, type_number

# A tensor, a sequence, a map, or an optional without a value.
Value = NDArray[Any] | list[Any] | dict[Any, Any] | None


class OrtValue:
    """An input or output. One that is made from a contiguous array shares its memory."""

    def __init__(self, value: Value, declared_type: str = "") -> None:
        self._value = value
        self._declared_type = declared_type

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> Self:
        """Takes the bits of `data` for elements of the other type."""
        dtype = raw_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise ArgumentError(f"{data.dtype} and {dtype} differ in size")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        check_device(device_type)
        return cls(np.zeros(shape, to_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        return cls(np.asarray(view_dlpack(data), order="C"))

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def numpy(self) -> NDArray[Any]:
        """The tensor itself, not a copy."""
        if not isinstance(self._value, np.ndarray):
            raise ArgumentError(f"this value is no tensor, but of the type {self.data_type()}")
        return self._value

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return tensor_type(self.numpy().dtype) if self.is_tensor() else self._declared_type

    def element_type(self) -> int:
        return type_number(self.numpy().dtype)

    def device_name(self) -> str:
        return "cpu"

    def data_ptr(self) -> int:
        raw_dtype(self.numpy().dtype)
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return (self.numpy().size * element_bits(self.numpy().dtype) + 7) // 8

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        source, target = np.asarray(data), self.numpy()
        if (source.dtype, source.shape) != (target.dtype, target.shape):
            raise ArgumentError(
                f"{source.dtype}{list(source.shape)} does not fit into a value of "
                f"{target.dtype}{list(target.shape)}"
            )
        target[...] = source

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def unwrap(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value
