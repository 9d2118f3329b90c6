"""Holds a GPU to the CPU on a case: values, and gradients. It needs no pytest."""

import numpy as np

import plait as pl
from tests.support.case_runs import (
    Projection,
    as_list,
    assert_close,
    draw,
    widened,
    with_symbolic_sizes,
)

# A device matches within these relative errors, by the least precise type that takes part.
TOLERANCES = {
    **dict.fromkeys(["float16", "bfloat16"], 1e-2),
    **dict.fromkeys(["float32", "complex64"], 1e-4),
    **dict.fromkeys(["float64", "complex128"], 1e-12),
}


def results_on(device, function, arrays):
    with pl.use_device(device):
        results = as_list(function(*map(pl.asarray, arrays)))
        pl.eval(results)
    return results


def assert_alike(device, function, arrays, cpu_function):
    found, expected = results_on(device, function, arrays), results_on("cpu", cpu_function, arrays)
    for result, wanted in zip(found, expected, strict=True):
        assert result.dtype == wanted.dtype
        tolerance = max(TOLERANCES.get(x.dtype.name, 0) for x in (result, *arrays))
        assert_close(widened(result), widened(wanted), tolerance)


def check_values(case, dtype, device, *, is_symbolic):
    arrays = draw(case, dtype)
    function = case.function
    if is_symbolic and case.traceable:
        with pl.use_device(device):
            function = with_symbolic_sizes(function, arrays)
    assert_alike(device, function, arrays, case.function)


def check_gradients(case, dtype, device):
    """Compares the gradients as one vector, since one near zero has no useful relative error."""
    projection = Projection(case, dtype)
    if not case.gradient or not projection.free:
        return

    def flat(gradients):
        return np.concatenate([widened(x).ravel() for x in gradients])

    def gradients(*point):
        return pl.grad(projection)(list(point))

    found, expected = (flat(results_on(x, gradients, projection.point)) for x in (device, "cpu"))
    assert_close(found, expected, TOLERANCES[dtype])


def check_case(case, device, dtypes):
    """The first type is taken with symbolic sizes too."""
    for dtype in dtypes:
        check_values(case, dtype, device, is_symbolic=False)
    check_values(case, dtypes[0], device, is_symbolic=True)
    inexact = [dtype for dtype in case.dtypes if dtype in TOLERANCES]
    if inexact:
        check_gradients(case, inexact[0], device)
