"""Builds and installs Plait in the ways that users do, with the system's default compiler."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import plait
from tests.support import ROOT
from tests.support.c_programs import RUNNER, flags_of, run_calls
from tests.support.encoders import padded_batch

pytestmark = pytest.mark.slow

SETTINGS = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def call(*words, **options):
    return subprocess.check_output(list(map(str, words)), text=True, **{"env": SETTINGS, **options})


def check_installation(requirement, minilm, folder):
    programs = folder / "venv" / "bin"
    call(sys.executable, "-m", "venv", programs.parent)
    call(programs / "pip", "install", requirement)
    feed = padded_batch(2, 9)
    np.savez(folder / "in.npz", **feed)
    program = (
        "import sys, numpy as np, plait\n"
        "np.save('python.npy', plait.load(sys.argv[1])(np.load('in.npz'))['last_hidden_state'])\n"
        "from importlib.metadata import entry_points\n"
        "assert entry_points(group='torch_dynamo_backends')['plait'].module == 'plait.torch'\n"
        "assert 'LLVM' not in open('/proc/self/maps').read()"
    )
    # Not even root can write to that home.
    bare = {"cwd": folder, "env": {"PATH": str(programs), "HOME": "/proc"}}
    call("python", "-c", program, minilm, **bare)
    call("plait", "run", minilm, "in.npz", "-o", "command.npy", **bare)
    for result in ("python.npy", "command.npy"):
        np.testing.assert_array_equal(
            np.load(folder / result), plait.load(minilm)(feed)["last_hidden_state"]
        )


def test_a_wheel_for_this_python(minilm, tmp_path):
    call(ROOT / "tools" / "wheel" / "build.sh", sys.executable, tmp_path, platform.machine())
    (wheel,) = tmp_path.glob("*.whl")
    check_installation(wheel, minilm, tmp_path)


def test_a_git_url(minilm, tmp_path):
    check_installation(f"git+{ROOT.as_uri()}", minilm, tmp_path)


OUTSIDE_PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(outside C CXX)
find_package(plait 0.1 REQUIRED)
add_executable(embed embed.cpp)
target_link_libraries(embed plait::plait)
add_executable(run run_model.c abs.o)
target_compile_definitions(run PRIVATE EXPORT=plait_export_abs)
target_link_libraries(run plait::runtime)
"""


def outside_programs(build):
    """The example, built against an installation that was then moved, in both ways."""
    project, prefix = build / "outside", build / "moved"
    call("cmake", "--install", build, "--prefix", build / "installed")
    (build / "installed").rename(prefix)
    assert call(prefix / "bin" / "plait", "devices").startswith("cpu")
    project.mkdir()
    (project / "CMakeLists.txt").write_text(OUTSIDE_PROJECT)
    source = shutil.copy(ROOT / "examples" / "embed.cpp", project)
    shutil.copy(RUNNER, project)
    plait.export(plait.abs, project / "abs", {"x": (plait.int8, [2])})
    call("cmake", "-S", project, "-B", project, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", project)
    (result,) = run_calls([project / "run"], project / "abs.safetensors", [[np.int8([-3, 4])]])
    assert result["output0"].tolist() == [3, 4]
    libraries = next(prefix.glob("**/libplait.so")).parent
    words = [source, *flags_of("plait", prefix), f"-Wl,-rpath,{libraries}"]
    call("c++", "-std=c++20", "-o", project / "by_hand", *words)
    return project / "embed", project / "by_hand"


def test_plain_cmake_without_python(minilm, tmp_path):
    call(
        "cmake",
        "-S",
        ROOT,
        "-B",
        tmp_path,
        "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON",
        "-DPLAIT_WARNINGS_AS_ERRORS=ON",
    )
    call("cmake", "--build", tmp_path, "--parallel", len(os.sched_getaffinity(0)))
    call(
        "ctest",
        "--test-dir",
        tmp_path,
        "--no-tests=error",
        "--tests-regex",
        "Fusion|Targets|Folders",
    )
    ids = np.int64([[101, 7592, 2088, 102]])
    states = plait.load(minilm)(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
    for program in [tmp_path / "examples" / "embed", *outside_programs(tmp_path)]:
        printed = np.float32(call(program, minilm).split())
        expected = np.asarray(states["last_hidden_state"])[0, 0, :4]
        np.testing.assert_allclose(printed, expected, rtol=1e-5)
