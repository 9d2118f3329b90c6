"""Ways to run a program and to examine what it did."""

import re
import subprocess
import sys

import numpy as np
import pytest

import plait as pl

LENGTHS = (1, 17, 67)


def as_arrays(results):
    return tuple(map(np.asarray, results)) if isinstance(results, tuple) else np.asarray(results)


def results_of(function, *arrays):
    """Yields the results of running eagerly, under `jit` and on the reference device."""
    tensors = [pl.asarray(array) for array in arrays]
    yield as_arrays(function(*tensors))
    yield as_arrays(pl.jit(function)(*tensors))
    with pl.use_device("reference"):
        result = as_arrays(function(*tensors))
    yield result


def assert_gives(expected, function, *arrays):
    for result in results_of(function, *arrays):
        assert np.shape(result) == np.shape(expected)
        np.testing.assert_array_equal(result, expected)


def assert_refused(message, function, *arrays):
    """The error may come when the operator is built or when it runs."""
    tensors = [pl.asarray(array) for array in arrays]
    for device, call in [("cpu", function), ("cpu", pl.jit(function)), ("reference", function)]:
        with pl.use_device(device), pytest.raises(pl.ArgumentError, match=message):
            as_arrays(call(*tensors))


def schedules(report):
    """Returns the schedule of each kernel in a report from `explain`."""
    return re.findall(r"^ +\d+  ([a-z]+)_", report, re.MULTILINE)


def kernels(model, feed):
    return schedules(model.explain(feed))


def address(tensor):
    return np.asarray(tensor).ctypes.data


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def command(*arguments, **options):
    words = [sys.executable, "-m", "plait", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)
