"""The table of operator cases, and the work that libraries take, against the CPU."""

import numpy as np
import pytest

import plait as pl
from tests.support import cases
from tests.support.against_cpu import check_case
from tests.support.case_runs import seed_of
from tests.support.library_cases import LIBRARY_CASES, check_library_case

pytestmark = pytest.mark.needs_device

TABLE = {
    f"{family}-{case.spelling}": case
    for family, table in cases.by_family().items()
    for case in table
}


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("name", TABLE)
@pytest.mark.sampled(one_in=10)
def test_case_matches_the_cpu(gpu, is_whole, name):
    case = TABLE[name]
    check_case(
        case, gpu, case.dtypes if is_whole else [case.dtypes[seed_of(case) % len(case.dtypes)]]
    )


@pytest.mark.parametrize("name", LIBRARY_CASES)
def test_large_work_matches_the_cpu(gpu, is_whole, name):
    if gpu.startswith("opencl") and not is_whole:
        pytest.skip("OpenCL has no libraries")
    case = LIBRARY_CASES[name]
    for dtype in case.dtypes if is_whole else [case.dtypes[len(name) % len(case.dtypes)]]:
        check_library_case(case, dtype, gpu, case.calls if gpu.startswith("cuda") else "")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_nan_stays_in_the_windows_that_hold_it(gpu, dtype):
    image, expected = np.ones((2, 32, 28, 28), dtype), np.zeros((2, 32, 28, 28), bool)
    image[1, 5, 10, 20], expected[1, :, 9:12, 19:22] = np.nan, True

    def layer(x, w):
        return pl.relu(pl.conv2d(x, w, w[0, :, 0, 0], padding=1))

    result = pl.jit(layer, device=gpu, strict=True)(image, np.ones((32, 32, 3, 3), dtype))
    np.testing.assert_array_equal(np.isnan(result), expected)
