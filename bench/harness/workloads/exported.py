"""An export, linked with its runtime as a shared library and called through the C API."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.models import Feed

from . import Workload

TYPE_NUMBERS = {"int64": 4, "float32": 11}


class CTensor(ctypes.Structure):
    _fields_ = (
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 16),
        ("data", ctypes.c_void_p),
        ("owner", ctypes.c_void_p),
    )


def link(stem: Path, package: str) -> ctypes.CDLL:
    settings = os.environ | {"PKG_CONFIG_PATH": f"{package}/lib/pkgconfig"}
    flags = subprocess.check_output(["pkg-config", "--libs", "plait-runtime"], env=settings)
    words = ["cc", "-shared", "-o", f"{stem}.so", f"{stem}.o", "-u", "plait_run"]
    subprocess.run([*words, *shlex.split(flags.decode())], check=True)
    library = ctypes.CDLL(f"{stem}.so")
    library.plait_last_error.restype = ctypes.c_char_p
    return library


def borrowed(array: NDArray[Any]) -> CTensor:
    return CTensor(TYPE_NUMBERS[array.dtype.name], array.ndim, array.shape, array.ctypes.data)


def inference(path: str, feed: Feed) -> Workload:
    """Exports, links and calls a model that has one float32 output."""
    import plait

    source, model, output = plait.load(path), ctypes.c_void_p(), CTensor()
    arrays = [np.ascontiguousarray(feed[info.name]) for info in source.inputs]
    inputs = (CTensor * len(arrays))(*map(borrowed, arrays))

    def check(status: int) -> None:
        if status != 0:
            raise RuntimeError(library.plait_last_error().decode())

    with tempfile.TemporaryDirectory() as folder:
        plait.export(source, stem := Path(folder) / "model")
        library = link(stem, plait.__path__[0])
        code = ctypes.byref(ctypes.c_char.in_dll(library, "plait_export_model"))
        weights = os.fsencode(f"{stem}.safetensors")
        check(library.plait_load_export(code, weights, 0, ctypes.byref(model)))

    def step() -> NDArray[Any]:
        library.plait_free_tensor(ctypes.byref(output))
        counts = ctypes.c_size_t(len(arrays)), ctypes.c_size_t(1)
        check(library.plait_run(model, inputs, counts[0], ctypes.byref(output), counts[1], None))
        first = ctypes.cast(output.data, ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(first, output.shape[: output.rank])

    return Workload(step, lambda: step().flatten())
