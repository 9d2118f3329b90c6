"""What an engine's process runs.

These modules are imported in three environments, and share no library but NumPy.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Workload:
    # Does the work once, and returns when its result exists.
    step: Callable[[], Any]
    # What the engines must agree on, if the result of a step depends on the steps before it.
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
