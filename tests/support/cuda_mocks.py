"""What the tests share that need the mocks of NVIDIA's libraries."""

import os
import subprocess
import sys

import pytest


def require(gpu):
    if gpu != "cuda" or os.environ.get("PLAIT_TEST_CUDA") != "mock":
        pytest.skip("this needs the mocks")


def run_python(program, **settings):
    """In a process of its own, since libraries are opened once. Gives what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
