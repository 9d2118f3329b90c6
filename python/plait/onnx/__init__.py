"""ONNX Runtime's interface, on Plait: `import plait.onnx as onnxruntime`."""

from . import _swap
from ._binding import IOBinding
from ._environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from ._operators import register_operator
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._swap import install
from ._values import OrtValue

__version__ = get_version_string()

_swap.prepare(__path__)

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "register_operator",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

from . import capi as capi  # noqa: E402
