"""Models written in ONNX's text format."""

import numpy as np
import onnx
import onnxruntime

from tests.support.onnx_graphs import load


def parse(graph, opset=21, domains=""):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{domains}]>{graph}')


def assert_alike(actual, expected):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_alike(ours, theirs)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-4, atol=1e-5)


def compare(graph, *feeds, opset=21):
    """Runs each feed on both devices and on ONNX Runtime. Returns the compiled model."""
    proto = parse(graph, opset)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    for device in ("reference", "cpu"):
        model = load(proto, device=device)
        for feed in feeds:
            assert_alike(list(model(feed).values()), session.run(None, feed))
    return model


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def integer(value):
    return np.array(value, np.int64)
