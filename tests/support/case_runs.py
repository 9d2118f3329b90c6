"""Draws the arguments of operator cases, and judges their results. It needs no pytest."""

import zlib

import numpy as np

import plait as pl
from tests.support import cases

# These bound the whole result's relative error, by the least precise argument or result.
TOLERANCES = {
    "bfloat16": 1e-2,
    "float16": 2e-3,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float64": 1e-12,
    "complex128": 1e-12,
}
WIDER = {**dict.fromkeys(cases.FLOATS, np.float64), "complex64": np.complex128, "int4": np.int8}


def seed_of(case):
    return zlib.crc32(case.spelling.encode())


def draw(case, dtype):
    generator = np.random.default_rng(seed_of(case))
    return [
        part.draw(dtype, generator) if isinstance(part, cases.Drawn) else part
        for part in case.arguments
    ]


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def widened(array):
    array = np.asarray(array)
    return array.astype(WIDER.get(array.dtype.name, array.dtype))


def assert_close(actual, expected, tolerance):
    assert actual.shape == expected.shape
    if actual.dtype.kind not in "fc":
        # Integers wrap where a wider oracle's do not.
        assert actual.tolist() == expected.astype(actual.dtype).tolist()
        return
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    error = np.linalg.norm(actual[is_finite] - expected[is_finite])
    assert error <= tolerance * np.linalg.norm(expected[is_finite])


def with_symbolic_sizes(function, arrays):
    """Compiles `function` for a call in which every size of `arrays` has been seen to change."""

    def only_when_asked(arguments, is_real):
        return function(*arguments) if is_real.shape[0] == 1 else ()

    compiled = pl.jit(only_when_asked)
    compiled(
        [np.empty([size + 1 for size in array.shape], array.dtype) for array in arrays], np.zeros(0)
    )
    return lambda *arguments: compiled(list(arguments), np.zeros(1))


class Projection:
    """A case as a real function of its drawn float arguments, by weighing its results."""

    def __init__(self, case, dtype):
        self.case = case
        self.arrays = draw(case, dtype)
        self.free = [
            position
            for position, part in enumerate(case.arguments)
            if isinstance(part, cases.Drawn) and self.arrays[position].dtype.kind in "fc"
        ]
        self.point = [self.arrays[position] for position in self.free]

    def __call__(self, point):
        arguments = [pl.asarray(array) for array in self.arrays]
        for position, value in zip(self.free, point, strict=True):
            arguments[position] = value
        total = pl.zeros((), dtype=pl.float64)
        for result in as_list(self.case.function(*arguments)):
            if result.dtype.kind in "fc":
                parts = [pl.real(result), pl.imag(result)] if result.dtype.kind == "c" else [result]
                for number, part in enumerate(parts):
                    weights = pl.sin(pl.arange(part.size, dtype=pl.float64) + 1 + number)
                    total = total + pl.sum(pl.reshape(part, (-1,)) * weights)
        return total

    def direction(self, seed):
        generator = np.random.default_rng(seed)
        return [
            cases.Drawn(value.shape, -1, 1).draw(value.dtype.name, generator)
            for value in self.point
        ]

    def difference(self, function, direction, step=1e-6):
        def at(distance):
            moved = [
                value + distance * part for value, part in zip(self.point, direction, strict=True)
            ]
            return float(function([pl.asarray(value) for value in moved]))

        return (at(step) - at(-step)) / (2 * step)
