"""ONNX Runtime's interface, on Plait."""

from ._session import InferenceSession, NodeArg

__all__ = ["InferenceSession", "NodeArg"]
