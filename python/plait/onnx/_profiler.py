"""Writes the profile that `enable_profiling` asks for, with ONNX Runtime's kinds of events."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# ONNX Runtime stops at this many too, which bounds the memory of a server that left profiling on.
_EVENT_LIMIT = 1_000_000


class Profiler:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._stem = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}"
        self._events: list[dict[str, Any]] = []

    @property
    def has_room(self) -> bool:
        return len(self._events) < _EVENT_LIMIT

    @contextmanager
    def span(self, name: str) -> Iterator[float]:
        """Records the time of its block, and gives the start in seconds."""
        start = self._now()
        yield start
        self._add("Session", name, start, self._now() - start, {})

    def add_kernels(self, start: float, kernels: list[Any], provider: str) -> None:
        for name, operations, nodes, offset, seconds in kernels:
            details = {
                "op_name": name,
                "operations": operations,
                "nodes": nodes,
                "provider": provider,
            }
            self._add("Node", f"{name}_kernel_time", start + offset, seconds, details)

    def write(self) -> str:
        """Gives the name of the file. It has microseconds, since sessions may start together."""
        name = f"{self._stem}_{self.start_ns // 1000 % 10**6:06}.json"
        Path(name).write_text(json.dumps(self._events))
        return name

    def _now(self) -> float:
        return (time.time_ns() - self.start_ns) / 1e9

    def _add(self, kind: str, name: str, start: float, seconds: float, details: object) -> None:
        if not self.has_room:
            return
        owner = {"pid": os.getpid(), "tid": threading.get_native_id()}
        times = {"ph": "X", "ts": 1e6 * start, "dur": 1e6 * seconds}
        self._events.append({"cat": kind, "name": name, **owner, **times, "args": details})
