"""The cases that ship in the `onnx` package, each run and judged by the package's own runner."""

import os
import unittest
import warnings
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests

KINDS = {"node": "Node", "simple": "Simple", "light": "Real"}

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Some cases overflow on purpose as they are made.
    CASES = {
        kind: {case.name: case for case in load_model_tests(kind=category.lower())}
        for kind, category in KINDS.items()
    }

# The runner would download a case with any other address.
assert all(case.url.startswith("onnx/backend/test/data/light/") for case in CASES["light"].values())


def as_data(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list) else np.asarray(value)


class Runner(BackendTest):
    @classmethod
    def assert_similar_outputs(cls, ref_outputs, outputs, *arguments, **options):
        """Gives the runner a sequence's tensors one by one.

        By itself it overlooks a sequence that is too short, and cannot read one of scalars.
        """
        assert len(outputs) == len(ref_outputs)
        for expected, actual in zip(ref_outputs, outputs, strict=True):
            if isinstance(expected, list):
                assert isinstance(actual, list)
                cls.assert_similar_outputs(expected, actual, *arguments, **options)
            else:
                super().assert_similar_outputs([expected], [actual], *arguments, **options)


class Suite:
    """`prepare(model)` gives something with the `run` of an `onnx.backend.base.BackendRep`."""

    def __init__(self, prepare):
        # Without `is_compatible`, the runner has no way to skip a case.
        class Backend:
            supports_device = staticmethod(lambda device: device == "CPU")

        Backend.prepare = staticmethod(lambda model, device: prepare(model))
        self.tests = Runner(Backend).tests()

    def run(self, name):
        """Raises if the case fails."""
        try:
            # The runner writes the data of a light model to files.
            with TemporaryDirectory() as folder, mock.patch.dict(os.environ, ONNX_MODELS=folder):
                getattr(self.tests, f"{name}_cpu")()
        except unittest.SkipTest as skip:
            raise AssertionError(f"skipped: {skip}") from None
