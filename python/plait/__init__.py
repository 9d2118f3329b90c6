"""Plait compiles neural networks and array programs to native code, inside your process."""

import sys as _sys
from math import e, inf, nan, pi
from typing import Any as _Any

from . import _core, _dtypes, onnx
from ._arrays import asarray, from_dlpack
from ._compute import compute, register_function, register_scalar_function, reindex, reindex_reduce
from ._control_flow import cond, while_loop
from ._core import *  # noqa: F403
from ._inspection import (
    __array_namespace_info__,
    debug_nans,
    eval,
    explain,
    lower,
    print,
    use_device,
)
from ._jit import Compiled, KernelProfile, jit
from ._model import Model, TensorInfo, load
from ._transforms import custom_vjp, grad, jvp, stop_gradient, value_and_grad, vjp, vmap

__array_api_version__ = "2025.12"
newaxis = None

bool = _dtypes.numpy_type("bool")
int8 = _dtypes.numpy_type("int8")
int16 = _dtypes.numpy_type("int16")
int32 = _dtypes.numpy_type("int32")
int64 = _dtypes.numpy_type("int64")
uint8 = _dtypes.numpy_type("uint8")
uint16 = _dtypes.numpy_type("uint16")
uint32 = _dtypes.numpy_type("uint32")
uint64 = _dtypes.numpy_type("uint64")
float16 = _dtypes.numpy_type("float16")
float32 = _dtypes.numpy_type("float32")
float64 = _dtypes.numpy_type("float64")
complex64 = _dtypes.numpy_type("complex64")
complex128 = _dtypes.numpy_type("complex128")
string = _dtypes.numpy_type("string")

# So that `import plait.nn` and `from plait.optim import AdamW` work too.
for _name in ("nn", "optim", "random"):
    if hasattr(_core, _name):
        _sys.modules[f"plait.{_name}"] = getattr(_core, _name)


def __getattr__(name: str) -> _Any:
    """Makes `bfloat16` and `int4` when they are first asked for."""
    if name not in _dtypes.EXTENDED:
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
    return _dtypes.numpy_type(name)
