"""Converts the names of types that a session's getters give."""

import importlib
from typing import Any

import numpy as np

from plait.onnx._types import dtype_named


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        return dtype_named(ort_type).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), dtype_named(ort_type).name)
