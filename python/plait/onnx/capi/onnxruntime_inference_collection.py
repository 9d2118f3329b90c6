"""The module in which ONNX Runtime defines its sessions."""

from plait.onnx import InferenceSession, IOBinding, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
