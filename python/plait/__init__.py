"""Plait compiles neural networks and array programs to native code, inside your process."""

import copyreg as _copyreg
import sys as _sys
from math import e as e, inf as inf, nan as nan, pi as pi
from typing import Any as _Any

# First, so that an environment's own C++ runtime is loaded rather than the system's older one.
import numpy as _np

from . import _core, _devices, _dtypes, _processes, linalg as linalg, lm as lm, onnx as onnx
from ._arrays import asarray as asarray, from_dlpack as from_dlpack
from ._cancellation import Cancellation as Cancellation
from ._compute import (
    compute as compute,
    register_function as register_function,
    register_scalar_function as register_scalar_function,
    reindex as reindex,
    reindex_reduce as reindex_reduce,
)
from ._control_flow import (
    associative_scan as associative_scan,
    cond as cond,
    fori_loop as fori_loop,
    scan as scan,
    switch as switch,
    while_loop as while_loop,
)
from ._core import *  # noqa: F403
from ._devices import (
    DeviceInfo as DeviceInfo,
    FallbackWarning as FallbackWarning,
    devices as devices,
    use_device as use_device,
)
from ._export import export as export
from ._freezing import freeze as freeze
from ._inspection import (
    debug_nans as debug_nans,
    eval as eval,
    explain as explain,
    lower as lower,
    print as print,
)
from ._jit.compiled import Compiled as Compiled, KernelProfile as KernelProfile, jit as jit
from ._model import (
    Model as Model,
    ModelMetadata as ModelMetadata,
    TensorInfo as TensorInfo,
    load as load,
)
from ._namespace_info import __array_namespace_info__ as __array_namespace_info__
from ._transforms import (
    ShapeDtype as ShapeDtype,
    checkpoint as checkpoint,
    custom_jvp as custom_jvp,
    custom_vjp as custom_vjp,
    eval_shape as eval_shape,
    grad as grad,
    hessian as hessian,
    jacfwd as jacfwd,
    jacrev as jacrev,
    jvp as jvp,
    stop_gradient as stop_gradient,
    value_and_grad as value_and_grad,
    vjp as vjp,
    vmap as vmap,
)
from ._trees import tree_leaves as tree_leaves, tree_map as tree_map

__array_api_version__ = "2025.12"
newaxis = None

bool = _np.dtype("bool")
int8 = _np.dtype("int8")
int16 = _np.dtype("int16")
int32 = _np.dtype("int32")
int64 = _np.dtype("int64")
uint8 = _np.dtype("uint8")
uint16 = _np.dtype("uint16")
uint32 = _np.dtype("uint32")
uint64 = _np.dtype("uint64")
float16 = _np.dtype("float16")
float32 = _np.dtype("float32")
float64 = _np.dtype("float64")
complex64 = _np.dtype("complex64")
complex128 = _np.dtype("complex128")
string = _dtypes.numpy_type("string")

_devices.offer_wheels()
_processes.start()
# An operator is then copied and pickled by its name, as a Python function is.
_copyreg.pickle(type(_core.relu), lambda function: function.__qualname__)

# Registering the submodules makes `import plait.nn` and `from plait.optim import AdamW` work.
for _name in ("distributed", "fft", "nn", "optim", "random", "special"):
    _sys.modules[f"plait.{_name}"] = getattr(_core, _name)


def __getattr__(name: str) -> _Any:
    """Makes `bfloat16`, `int4` and the other types of ml_dtypes when they are first asked for."""
    if name not in _dtypes.EXTENDED:
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
    return _dtypes.numpy_type(name)


def __dir__() -> list[str]:
    """Has the types that `__getattr__` makes, and lacks the package's private parts."""
    shown = (name for name in globals() if not name.startswith("_") or name.endswith("__"))
    return [*shown, *_dtypes.EXTENDED]
