"""What libraries ask of the module `onnxruntime`, once Plait has taken its place."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import plait.onnx
from tests.support.onnx_text import floats, parse

MODEL = parse(
    'g (float[batch, "?"] x) => (float[batch, "?"] y) { [first] y = Relu(x) }'
).SerializeToString()
USES = """
import importlib.metadata, importlib.util, onnxruntime, onnxruntime.backend
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
assert InferenceSession is plait.onnx.InferenceSession and InvalidArgument is plait.ArgumentError
assert importlib.util.find_spec("onnxruntime")
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
"""


@pytest.mark.parametrize(
    "swap", ["plait.onnx.install()", "sys.modules['onnxruntime'] = plait.onnx"]
)
def test_the_swap_keeps_the_real_packages_tools(swap):
    program = f"import sys, plait.onnx\n{swap}{USES}"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_late_swap_warns():
    program = "import onnxruntime, plait.onnx; plait.onnx.install()"
    said = subprocess.run(
        [sys.executable, "-c", program], check=True, capture_output=True, text=True
    )
    assert "has been imported already" in said.stderr


@pytest.fixture(params=[onnxruntime, plait.onnx], ids=["onnxruntime", "plait"])
def runtime(request):
    """ONNX Runtime takes each test too, which shows that these are its ways."""
    return request.param


def test_what_libraries_read_of_a_session(runtime, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = -1
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        session = runtime.InferenceSession(
            tmp_path / "model.onnx", options, ["CoreMLExecutionProvider"]
        )
    assert session._model_path == str(tmp_path / "model.onnx")
    assert session._providers == ["CPUExecutionProvider"]
    assert session._provider_options == {"CPUExecutionProvider": {}}
    assert session.get_inputs()[0].shape == ["batch", "?"]


def test_errors(runtime, tmp_path):
    errors, session = runtime.capi.onnxruntime_pybind11_state, runtime.InferenceSession(MODEL)
    with pytest.raises(ValueError, match="x"):
        session.run(None, {})
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"x": floats(3)})
    with pytest.raises(errors.NoSuchFile):
        runtime.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        runtime.InferenceSession(b"no model")


def test_a_profile(runtime, tmp_path):
    options = runtime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = runtime.InferenceSession(MODEL, options)
    for _ in range(3):
        session.run(None, {"x": floats(2, 3)})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [x["name"] for x in events].count("model_run") == 3
    kernels = [x for x in events if x["name"].endswith("_kernel_time")]
    assert [(x["cat"], x["args"]["provider"]) for x in kernels] == [
        ("Node", "CPUExecutionProvider")
    ] * 3
    assert all("first" in json.dumps(x) for x in kernels)


def test_a_seed_repeats_the_draws_of_a_new_session(monkeypatch, tmp_path):
    monkeypatch.setattr(plait.onnx._environment, "_seed", None)
    model = parse("g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }").SerializeToString()

    def draws(seed, is_profiled=False):
        plait.onnx.set_seed(seed)
        options = plait.onnx.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = (
            is_profiled,
            str(tmp_path / "profile"),
        )
        session = plait.onnx.InferenceSession(model, options)
        return np.stack([session.run(None, {"x": floats(4)})[0] for _ in range(2)])

    np.testing.assert_array_equal(draws(1), draws(1, is_profiled=True))
    assert np.unique([draws(1), draws(2)]).size == 16
