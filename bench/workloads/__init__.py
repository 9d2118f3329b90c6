"""What a contender's process runs.

These modules are imported in three environments, and share no library but NumPy.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

# Where exported models are kept.
FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait-dev" / "models"

Feed = dict[str, NDArray[Any]]


@dataclass
class Workload:
    # Does the work once, and returns when its result exists.
    step: Callable[[], Any]
    # What the contenders must agree on, if the result of a step depends on the steps before it.
    evidence: Callable[[], Any] | None = None


def cores() -> int:
    return len(os.sched_getaffinity(0))
