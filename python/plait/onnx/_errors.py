"""The errors that code which was written for ONNX Runtime tells apart."""

from .._core import ArgumentError, FormatError


class MissingInputError(ArgumentError, ValueError):
    """A run lacks an input that the model requires."""


class NoSuchFileError(FormatError):
    """A session's model is not at the path that was given."""
