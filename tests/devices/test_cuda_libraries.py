"""Which of NVIDIA's libraries Plait opens, and what happens when one is absent or declines."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import plait as pl
from tests.support.checks import command
from tests.support.cuda_mocks import require, run_python
from tests.support.library_cases import LIBRARY_CASES, assert_matches_the_cpu
from tests.support.onnx_graphs import build

pytestmark = pytest.mark.needs_device

SOME_CASES = [
    "linear layer",
    "one operand twice",
    "convolution",
    "convolution's gradients",
    "hidden rows give zeros",
    "grouped heads",
]


@pytest.fixture(autouse=True)
def mocks(gpu):
    """The folders of the driver and NVRTC, and of the two libraries."""
    require(gpu)
    return [Path(folder) for folder in os.environ["LD_LIBRARY_PATH"].split(":")]


@pytest.fixture(params=["MOCK_DECLINE", "MOCK_FAIL_LAUNCH"])
def declining(request, monkeypatch):
    monkeypatch.setenv(request.param, "1")


@pytest.mark.usefixtures("declining")
@pytest.mark.parametrize("name", SOME_CASES)
def test_generated_kernels_serve_when_a_library_declines(name):
    case = LIBRARY_CASES[name]
    arrays, compiled = case.arrays("float16"), pl.jit(case.function, device="cuda")
    assert_matches_the_cpu(case, arrays, "cuda", [compiled] * 3)
    launches = compiled.profile(*map(pl.asarray, arrays))
    assert " ".join(x.name.split("_")[0] for x in launches if x.fallback) == case.calls
    with pytest.raises(pl.UnsupportedError, match=r"declined a call.*cu(BLASLt|DNN).*f16\["):
        pl.jit(case.function, device="cuda", strict=True)(*map(pl.asarray, arrays))


def layers(x, weight):
    for _ in range(3):
        x = pl.tanh(x @ weight)
    return x


def test_explain_counts_declined_launches_in_replays_too(monkeypatch):
    compiled = pl.jit(layers, device="cuda")
    taken, declined, weight = (pl.ones((rows, 128), device="cuda") for rows in (64, 65, 128))
    compiled(taken, weight)
    assert "replaced" not in compiled.explain(taken, weight)
    monkeypatch.setenv("MOCK_DECLINE", "1")
    for _ in range(8):
        compiled(declined, weight)
    assert "was replaced in 24 launches, because cuBLASLt has no algorithm" in compiled.explain(
        declined, weight
    )
    assert [x.fallback for x in compiled.profile(taken, weight) if x.fallback] == []


def test_the_command_shows_declined_launches(tmp_path, monkeypatch):
    model = build(lambda op, x: op("MatMul", x, x), ("x", "float32", [128, 128]))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    monkeypatch.setenv("MOCK_DECLINE", "1")
    done = command("bench", tmp_path / "model.onnx", "--device", "cuda", "--seconds", "0.01")
    assert "fell back in 1 of its launches, because cuBLASLt has no algorithm" in done.stdout


def test_a_call_that_strict_refuses_changes_no_state(monkeypatch):
    """The first state is ready before the product that the second needs."""
    early, late = (pl.ones((128, 128), device="cuda") for _ in range(2))

    def step(x):
        early[...] = early + 1
        late[...] = late + pl.tanh(early) @ x

    compiled = pl.jit(step, strict=True)
    monkeypatch.setenv("MOCK_DECLINE", "1")
    with pytest.raises(pl.UnsupportedError, match="declined"):
        compiled(pl.ones((128, 128), device="cuda"))
    assert (np.asarray(early) == 1).all()
    assert (np.asarray(late) == 1).all()


@pytest.mark.slow_on_mocks
def test_generated_kernels_serve_when_the_libraries_are_absent(mocks, tmp_path):
    # One that is not what its name says hides any that the machine has. cuDNN needs it too.
    (tmp_path / "libcublasLt.so.13").symlink_to(mocks[0] / "libcuda.so.1")
    program = f"""
from tests.support.library_cases import LIBRARY_CASES, check_library_case
for name in {SOME_CASES}:
    check_library_case(LIBRARY_CASES[name]._replace(is_static=True), "float16", "cuda", "")
"""
    run_python(program, LD_LIBRARY_PATH=f"{tmp_path}:{os.environ['LD_LIBRARY_PATH']}")


def loaded_files(name, prelude="", **settings):
    """The files with `name` in theirs that a process has mapped after a convolution."""
    program = f"""{prelude}
import plait as pl
pl.eval(pl.conv2d(pl.ones((2, 16, 18, 18), device="cuda"), pl.ones((16, 16, 3, 3))))
print(*{{line.split()[-1] for line in open("/proc/self/maps") if {name!r} in line}})
"""
    return [Path(word) for word in run_python(program, **settings).split()]


def test_a_library_that_is_loaded_comes_first_and_a_wheels_next(mocks, tmp_path):
    in_wheel, elsewhere = tmp_path / "nvidia/cudnn/lib", tmp_path / "elsewhere"
    for folder in (in_wheel, elsewhere):
        folder.mkdir(parents=True)
        shutil.copy(mocks[1] / "libcudnn.so.9", folder)
    with_wheels = f"import sys; sys.path.append({str(tmp_path)!r})"
    preloading = f"{with_wheels}; import ctypes; ctypes.CDLL('{elsewhere}/libcudnn.so.9')"
    assert loaded_files("libcudnn") == [mocks[1] / "libcudnn.so.9"]
    assert loaded_files("libcudnn", with_wheels) == [in_wheel / "libcudnn.so.9"]
    assert loaded_files("libcudnn", preloading) == [elsewhere / "libcudnn.so.9"]


@pytest.mark.parametrize(("capability", "version"), [("70", 12), ("75", 13)])
def test_a_gpu_that_cuda_13_has_dropped_gets_nvrtc_12(mocks, tmp_path, capability, version):
    shutil.copy(mocks[0] / "libnvrtc.so.13", tmp_path / "libnvrtc.so.12")
    program = "import plait; plait.devices(); print(open('/proc/self/maps').read())"
    path = f"{os.environ['LD_LIBRARY_PATH']}:{tmp_path}"
    maps = run_python(program, LD_LIBRARY_PATH=path, MOCK_CAPABILITY=capability)
    assert [x for x in (12, 13) if f"libnvrtc.so.{x}" in maps] == [version]
