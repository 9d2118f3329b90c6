"""ONNX Runtime has the same names here as in `onnxruntime_pybind11_state`."""

from plait.onnx.capi.onnxruntime_pybind11_state import *  # noqa: F403
