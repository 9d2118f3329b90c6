"""Builds and installs Plait in the ways that users do, with the system's default compiler."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from encoders import padded_batch

import plait

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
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
    bare = {"cwd": folder, "env": {"PATH": str(programs), "HOME": str(folder)}}
    call("python", "-c", program, minilm, **bare)
    call("plait", "run", minilm, "in.npz", "-o", "command.npy", **bare)
    for result in ("python.npy", "command.npy"):
        np.testing.assert_array_equal(
            np.load(folder / result), plait.load(minilm)(feed)["last_hidden_state"]
        )


def test_a_wheel(minilm, tmp_path):
    call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    check_installation(next(tmp_path.glob("*.whl")), minilm, tmp_path)


def test_a_git_url(minilm, tmp_path):
    check_installation(f"git+{ROOT.as_uri()}", minilm, tmp_path)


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
    printed = np.float32(call(tmp_path / "examples" / "embed", minilm).split())
    np.testing.assert_allclose(
        printed, np.asarray(states["last_hidden_state"])[0, 0, :4], rtol=1e-5
    )
