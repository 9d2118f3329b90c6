"""Builds C programs against the installed runtime, and talks to tests/deployment/run_model.c."""

import io
import os
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

import plait
from tests.support import ROOT

PACKAGE = Path(plait.__path__[0])
LIBRARY = [f"-I{ROOT / 'include'}", f"-L{PACKAGE}", "-lplait", f"-Wl,-rpath,{PACKAGE}"]
RUNNER = ROOT / "tests" / "deployment" / "run_model.c"
# These types are in the order of plait_dtype.
DTYPES = [
    *map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2"]),
    *map(np.dtype, [ml_dtypes.bfloat16, "f4", "f8", "c8", "c16"]),
]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


class Failure(NamedTuple):
    status: int
    message: str


def flags_of(name, prefix=PACKAGE):
    folders = ":".join(map(str, prefix.glob("**/pkgconfig")))
    words = ["pkg-config", "--cflags", "--libs", name]
    settings = os.environ | {"PKG_CONFIG_PATH": folders}
    return shlex.split(subprocess.check_output(words, text=True, env=settings))


def build(program, *words, compiler="cc"):
    subprocess.run([compiler, *STRICT, "-o", program, *words], check=True)
    return program


def link_export(stem, prefix=PACKAGE, compiler="cc"):
    symbol = f"-DEXPORT=plait_export_{stem.name}"
    words = [
        symbol,
        "-include",
        f"{stem}.h",
        RUNNER,
        f"{stem}.o",
        *flags_of("plait-runtime", prefix),
    ]
    return build(stem, *words, compiler=compiler)


def encode(array):
    numbers = [DTYPES.index(array.dtype), array.ndim, *array.shape, array.nbytes]
    return np.int64(numbers).tobytes() + array.tobytes()


def run_calls(command, path, calls, threads=2):
    """Returns each call's outputs by name, or a Failure. A failed load gives just one Failure."""
    given = b"".join(encode(np.asarray(array)) for call in calls for array in call)
    output = subprocess.check_output([*command, path, str(threads)], input=given)
    stream = io.BytesIO(output)

    def number():
        return int(np.frombuffer(stream.read(8), np.int64)[0])

    def piece():
        return stream.read(number())

    def tensor():
        dtype = DTYPES[number()]
        shape = [number() for _ in range(number())]
        return np.frombuffer(piece(), dtype).reshape(shape)

    def result(read):
        status = number()
        return Failure(status, piece().decode()) if status else read()

    names = result(lambda: [piece().decode() for _ in range(number())])
    if isinstance(names, Failure):
        return names
    return [result(lambda: {name: tensor() for name in names}) for _ in calls]
