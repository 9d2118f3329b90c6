"""Runs the table of operator cases: values on every device, and derivatives of two orders."""

import numpy as np
import pytest

import plait as pl
from tests.support import EVERYTHING, cases
from tests.support.case_runs import (
    TOLERANCES,
    Projection,
    as_list,
    assert_close,
    draw,
    seed_of,
    widened,
    with_symbolic_sizes,
)

TABLE = [
    pytest.param(case, id=f"{family}-{case.spelling}")
    for family, table in cases.by_family().items()
    for case in table
]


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
