"""Holds a device to the CPU on the operator table and the libraries' cases."""

import importlib.util
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from unittest import mock

# Only the table's own oracles use SciPy, and here the CPU is the oracle.
if importlib.util.find_spec("scipy") is None:
    sys.modules["scipy"] = sys.modules["scipy.special"] = mock.Mock()

import plait as pl
from tests.support import cases
from tests.support.against_cpu import check_case
from tests.support.case_runs import seed_of
from tests.support.library_cases import LIBRARY_CASES, check_library_case


@cache
def checks_for(device: str) -> dict[str, Callable[[], None]]:
    checks: dict[str, Callable[[], None]] = {}
    for name, large in LIBRARY_CASES.items():
        calls = large.calls if device.startswith("cuda") else ""
        for dtype in large.dtypes:
            checks[f"{name} in {dtype}"] = partial(check_library_case, large, dtype, device, calls)
    for family, table in cases.by_family().items():
        for case in table:
            dtype = case.dtypes[seed_of(case) % len(case.dtypes)]
            checks[f"{family}: {case.spelling}"] = partial(check_case, case, device, [dtype])
    return checks


def passes(device: str, name: str) -> bool:
    warnings.simplefilter("ignore", pl.FallbackWarning)
    try:
        checks_for(device)[name]()
    except Exception:
        print(f"FAILED: {name}\n{traceback.format_exc(-2)[-600:]}", flush=True)
        return False
    return True


def main() -> int:
    device = sys.argv[1]
    pl.zeros(1, device=device)  # One clear error, if it is not there.
    names = list(checks_for(device))[:: int(sys.argv[2])]
    # Compiling takes the time, and each process has a core for it.
    os.environ["PLAIT_THREADS"] = "1"
    workers = min(len(os.sched_getaffinity(0)), 16)
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        passed = sum(pool.map(partial(passes, device), names))
    print(f"{passed} of {len(names)} checks passed")
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
