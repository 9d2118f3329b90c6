"""Holds a device to the CPU on the operator table, the libraries' cases, and PyTorch's tensors."""

import importlib.util
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from typing import Any
from unittest import mock

# Only the table's own oracles use SciPy, and here the CPU is the oracle.
if importlib.util.find_spec("scipy") is None:
    sys.modules["scipy"] = sys.modules["scipy.special"] = mock.Mock()

import cases
from against_cpu import check_case
from case_runs import seed_of
from library_cases import LIBRARY_CASES, check_library_case

import plait as pl


def check_torch_streams(device: str) -> None:
    """Both sides are kept busy, so that a missing wait shows."""
    import torch

    with torch.cuda.stream(torch.cuda.Stream(device)):
        for number in range(20):
            source = torch.zeros(4096, 4096, device=device)
            source = source @ source + number
            x = pl.from_dlpack(source.T[1:])
            del source
            result = torch.from_dlpack(x @ x.T / 4096)
            assert (result == number * number).all()


def check_torch_backend(device: str) -> None:
    import torch

    from plait.torch import backend

    layer = torch.nn.TransformerEncoderLayer(64, 2, 128, 0, batch_first=True, device=device)
    x = torch.randn(40, 3, 64, device=device).transpose(0, 1)

    def results(run: Any) -> Any:
        y = run(x)
        gradients = torch.autograd.grad(y.sin().sum(), layer.parameters())
        return torch.cat([part.flatten() for part in (y, *gradients)])

    found = results(torch.compile(layer, backend=backend, options={"strict": True}))
    assert (found - results(layer)).norm() < 1e-4 * found.norm()


@cache
def checks_for(device: str) -> dict[str, Callable[[], None]]:
    checks: dict[str, Callable[[], None]] = {}
    if device.startswith("cuda"):
        checks["PyTorch's streams"] = partial(check_torch_streams, device)
        checks["the backend of torch.compile"] = partial(check_torch_backend, device)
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
    names = list(checks_for(device))
    # Compiling takes the time, and each process has a core for it.
    os.environ["PLAIT_THREADS"] = "1"
    workers = min(len(os.sched_getaffinity(0)), 16)
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        passed = sum(pool.map(partial(passes, device), names))
    print(f"{passed} of {len(names)} checks passed")
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
