"""ONNX Runtime's names for Plait's errors, beside the classes of `plait.onnx`."""

from plait import _core
from plait.onnx import *  # noqa: F403
from plait.onnx._errors import NoSuchFileError

Fail = RuntimeException = _core.Error
InvalidArgument = _core.ArgumentError
InvalidGraph = InvalidProtobuf = _core.FormatError
NoSuchFile = NoSuchFileError
NotImplemented = _core.UnsupportedError


class _UnusedError(_core.Error):
    """Plait never raises this, so a handler for it catches nothing."""


DeviceReset = EngineError = EPFail = ModelLoadCanceled = ModelLoaded = _UnusedError
ModelRequiresCompilation = NoModel = NotFound = _UnusedError
