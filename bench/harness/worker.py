"""An engine's process, which sets up one workload and times it on request.

Requests and replies are pickles on its standard input and output. The first request is the job, and
each later one is a number of seconds to run for, or None for the result to check.
"""

import importlib
import os
import pickle
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.workloads import Workload, call_until


def peak_megabytes() -> float:
    # Unlike getrusage's figure, this one does not start from the parent's.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(workload: Workload, seconds: float, callers: int) -> dict[str, Any]:
    start = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        others = [
            pool.submit(call_until, workload.step, start + seconds) for _ in range(callers - 1)
        ]
        times = call_until(workload.step, start + seconds)
        times += [duration for other in others for duration in other.result()]
    return {"times": times, "elapsed": time.perf_counter() - start, "memory": peak_megabytes()}


def replies(requests: Iterator[Any]) -> Iterator[Any]:
    factory, arguments, libraries, callers = next(requests)
    for library in libraries:
        importlib.import_module(library)
    module, function = factory.split(".")
    make = getattr(importlib.import_module(f"bench.harness.workloads.{module}"), function)
    idle, start = peak_megabytes(), time.perf_counter()
    workload = make(**arguments)
    (first_call,) = call_until(workload.step, 0)
    times = {"seconds": time.perf_counter() - start, "first_call": first_call}
    yield {**times, "memory": peak_megabytes(), "idle_memory": idle}
    for seconds in requests:
        if seconds is None:
            yield np.ravel((workload.evidence or workload.step)())
        else:
            yield measure(workload, seconds, callers)


def read_requests() -> Iterator[Any]:
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        yield pickle.load(sys.stdin.buffer)


def main() -> None:
    with os.fdopen(os.dup(1), "wb") as channel:
        os.dup2(2, 1)  # Whatever a library prints must not get among the replies.
        for reply in replies(read_requests()):
            pickle.dump(reply, channel)
            channel.flush()


if __name__ == "__main__":
    main()
