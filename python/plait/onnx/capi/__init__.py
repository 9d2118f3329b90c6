"""The counterpart of `onnxruntime.capi`.

Its modules also run under that name, so their imports are absolute.
"""

from plait.onnx.capi import (
    _pybind_state,
    onnxruntime_inference_collection,
    onnxruntime_pybind11_state,
)

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
