"""Helpers for the tests that need the mocks of NVIDIA's libraries."""

import os
import subprocess
import sys

import pytest


def require(gpu):
    if gpu != "cuda" or os.environ.get("PLAIT_TEST_CUDA") != "mock":
        pytest.skip("this needs the mocks")


def run_python(program, **settings):
    """Returns what the program prints. It gets its own process, since libraries are opened once."""
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
