"""Runs the table of operator cases: values on every device, and derivatives of two orders."""

import zlib

import cases
import numpy as np
import pytest
from support import EVERYTHING

import plait as pl

TABLE = [
    pytest.param(case, id=f"{family}-{case.spelling}")
    for family, table in cases.by_family().items()
    for case in table
]
# Of the relative error of the whole result, by the least precise type among arguments and result.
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


def check_values(case, function, arrays):
    results = as_list(function(*map(pl.asarray, arrays)))
    pl.eval(results)
    with np.errstate(all="ignore"):
        expected = as_list(case.oracle(*map(widened, arrays)))
    assert len(results) == len(expected)
    for result, wanted in zip(results, map(np.asarray, expected), strict=True):
        types = [array.dtype.name for array in (result, *arrays)]
        kinds = {
            kind if kind not in "uU" else {"u": "i", "U": "T"}[kind]
            for kind in (widened(result).dtype.kind, widened(wanted).dtype.kind)
        }
        assert len(kinds) == 1, f"{result.dtype} against {wanted.dtype}"
        if result.dtype.name in ("int4", "float16"):
            with np.errstate(all="ignore"):
                wanted = wanted.astype(result.dtype)
        assert_close(
            widened(result), widened(wanted), max(TOLERANCES.get(name, 0) for name in types)
        )


def with_symbolic_sizes(function, arrays):
    """Compiles `function` for a call in which every size of `arrays` has been seen to change."""

    def only_when_asked(arguments, is_real):
        return function(*arguments) if is_real.shape[0] == 1 else ()

    compiled = pl.jit(only_when_asked)
    compiled(
        [np.empty([size + 1 for size in array.shape], array.dtype) for array in arrays], np.zeros(0)
    )
    return lambda *arguments: compiled(list(arguments), np.zeros(1))


@pytest.mark.parametrize("case", TABLE)
def test_values(case):
    others = case.dtypes[1:]
    if others and not EVERYTHING:
        others = [others[seed_of(case) % len(others)]]
    for position, dtype in enumerate((case.dtypes[0], *others)):
        print("with", dtype)
        arrays = draw(case, dtype)
        with pl.use_device("reference"):
            check_values(case, case.function, arrays)
        if position > 0 or EVERYTHING or not case.traceable or not others:
            check_values(case, case.function, arrays)
        if case.traceable and (position == 0 or EVERYTHING):
            check_values(case, with_symbolic_sizes(case.function, arrays), arrays)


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


def along(gradients, direction):
    return sum(
        pl.sum(pl.real(pl.conj(gradient) * part))
        for gradient, part in zip(gradients, direction, strict=True)
    )


@pytest.mark.parametrize(
    "case",
    [entry for entry in TABLE if entry.values[0].gradient and "float64" in entry.values[0].dtypes],
)
def test_derivatives(case):
    """Against central differences in float64, along random directions."""
    for dtype in ("float64", "complex128") if "complex128" in case.dtypes else ("float64",):
        function = Projection(case, dtype)
        if not function.free:
            continue
        first, second = function.direction(1), function.direction(2)

        def slope(point, function=function, first=first):
            return along(pl.grad(function)(point), first)

        def curvature(point, slope=slope, second=second):
            return along(pl.grad(slope)(point), second)

        with pl.use_device("reference"):
            expected = pytest.approx(function.difference(function, first), rel=1e-5, abs=1e-6)
            assert float(slope(function.point)) == expected
            assert float(pl.jvp(function, [function.point], [first])[1]) == expected
            bend = pytest.approx(function.difference(slope, second), rel=1e-4, abs=1e-5)
            assert float(curvature(function.point)) == bend
        if EVERYTHING or (dtype == "float64" and seed_of(case) % 3 == 0):
            assert float(slope(function.point)) == expected
        if EVERYTHING and case.traceable:
            symbolic = with_symbolic_sizes(
                lambda *point, slope=slope: slope(list(point)), function.point
            )
            assert float(symbolic(*function.point)) == expected
            assert float(curvature(function.point)) == bend
