"""The controls of the mock of CANN's libraries, which tests/mocks/cann builds."""

import ctypes
import functools
import os
from pathlib import Path

REJECTED = 161002


def is_mock():
    return os.environ.get("PLAIT_TEST_ASCEND") == "mock"


def installation():
    return Path(os.environ["ASCEND_HOME_PATH"])


@functools.cache
def library(name="acl_rt"):
    return ctypes.CDLL(installation() / "lib64" / f"lib{name}.so")


def function(name, result=ctypes.c_int, within="acl_rt"):
    found = getattr(library(within), name)
    found.restype = result
    return found


def fail(name, status, *, spared=0, times=1):
    """Makes the function, or any if `name` is "*", fail after `spared` more calls."""
    library().mock_fail(name.encode(), status, spared, times)


def calls(name):
    return function("mock_calls", ctypes.c_int64)(name.encode())


def live_handles():
    return function("mock_handles", ctypes.c_int64)()


def collect_violations():
    return function("mock_collect_violations", ctypes.c_char_p)().decode()
