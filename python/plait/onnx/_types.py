"""ONNX's numbers and names for element types."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._core import ArgumentError
from .._dtypes import PACKED, numpy_type

# NumPy's names, in the order of ONNX's numbers, which start at 1.
_NUMBERED = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16"),
    *("float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4"),
    *("float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2", "float6_e2m3fn", "float6_e3m2fn"),
)
# ONNX's other names are NumPy's without the underscore.
_RENAMED = {
    "float32": "float",
    "float64": "double",
    "object": "string",
    "float4_e2m1fn": "float4e2m1",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
    "float8_e8m0fnu": "float8e8m0",
}


def _numpy_name(dtype: np.dtype[Any]) -> str:
    return "object" if dtype.kind in "SUT" else dtype.name


def type_number(dtype: np.dtype[Any]) -> int:
    return _NUMBERED.index(_numpy_name(dtype)) + 1


def element_name(dtype: np.dtype[Any]) -> str:
    name = _numpy_name(dtype)
    return _RENAMED.get(name, name.replace("_", ""))


def tensor_type(dtype: np.dtype[Any]) -> str:
    return f"tensor({element_name(dtype)})"


def dtype_named(name: str) -> np.dtype[Any]:
    """The inverse of `tensor_type`."""
    for number in range(1, len(_NUMBERED) + 1):
        if tensor_type(to_dtype(number)) == name:
            return to_dtype(number)
    raise ValueError(f"{name!r} is no type of a tensor")


def element_bits(dtype: np.dtype[Any]) -> int:
    return PACKED.get(dtype.name, 8 * dtype.itemsize)


def to_dtype(given: DTypeLike | int) -> np.dtype[Any]:
    """From ONNX's number, or from anything that NumPy takes for a type."""
    if not isinstance(given, int):
        return np.dtype(given)
    if not 1 <= given <= len(_NUMBERED):
        raise ArgumentError(f"ONNX has no element type {given}")
    return numpy_type(_NUMBERED[given - 1])


def raw_dtype(given: DTypeLike | int) -> np.dtype[Any]:
    """A type whose bytes mean the same to ONNX Runtime and to NumPy."""
    dtype = to_dtype(given)
    if _numpy_name(dtype) == "object" or dtype.name in PACKED:
        raise ArgumentError(f"a {tensor_type(dtype)} cannot be read from raw memory: use an array")
    return dtype
