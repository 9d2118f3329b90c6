"""Plait compiles neural networks to native code, inside your process."""

from . import onnx
from ._core import ArgumentError, Error, FormatError, UnsupportedError
from ._model import Model, TensorInfo, load
from ._tensor import Tensor

__all__ = [
    "ArgumentError",
    "Error",
    "FormatError",
    "Model",
    "Tensor",
    "TensorInfo",
    "UnsupportedError",
    "load",
    "onnx",
]
