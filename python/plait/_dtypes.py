"""Element types, which are NumPy's."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

STANDARD = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)
# These come from ml_dtypes, which takes longer to import than a model does to load.
EXTENDED = ("bfloat16", "int4")

# Python's own types stand for the default of their kind.
_DEFAULTS: dict[object, str] = {float: "float32", complex: "complex64", "string": "string"}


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
    if isinstance(dtype, type | str) and (dtype in _DEFAULTS or dtype in EXTENDED):
        return _DEFAULTS.get(dtype, str(dtype))
    described = np.dtype(dtype)
    return "string" if described.kind in "UT" else described.name
