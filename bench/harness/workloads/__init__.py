"""The work that an engine's process sets up and times.

These modules are imported in three environments, and share no library but NumPy.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Workload:
    # A step does the work once, and returns when its result exists.
    step: Callable[[], Any]
    # If a step's result depends on earlier steps, the engines must agree on this function's
    # instead.
    evidence: Callable[[], Any] | None = None


def cores() -> int:
    return len(os.sched_getaffinity(0))


def call_until(step: Callable[[], Any], deadline: float) -> list[float]:
    times: list[float] = []
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times
