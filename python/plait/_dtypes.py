"""Element types, which are NumPy's."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core

STANDARD = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)
# The bits of each type whose elements share bytes. NumPy gives each element a byte of its own.
PACKED = {
    **{"int4": 4, "uint4": 4, "int2": 2, "uint2": 2},
    **{"float6_e2m3fn": 6, "float6_e3m2fn": 6, "float4_e2m1fn": 4},
}
FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")
# These come from ml_dtypes, which takes longer to import than a model does to load.
EXTENDED = ("bfloat16", *PACKED, *FLOAT8)


@functools.cache
def numpy_type(name: str) -> np.dtype[Any]:
    if name == "string":
        return np.dtypes.StringDType()
    if name not in EXTENDED:
        return np.dtype(name)
    import ml_dtypes

    extended: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return extended


def type_name(dtype: DTypeLike) -> str:
    """Python's `float` and `complex` stand for the default of their kind."""
    if dtype is float:
        return _core.default_dtype().name
    if dtype is complex:
        return np.promote_types(_core.default_dtype(), np.complex64).name
    if isinstance(dtype, str) and (dtype == "string" or dtype in EXTENDED):
        return dtype
    described = np.dtype(dtype)
    return "string" if described.kind in "UT" else described.name
