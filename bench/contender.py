"""Times one runtime on one model, in a process that has loaded nothing else.

Usage: contender.py RUNTIME MODEL SECONDS RESULTS_FOLDER FEED.npz...
Prints its figures as JSON, and saves each feed's first output for checking.
"""

import importlib
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np


def open_session(module: Any, model: str) -> Any:
    threads = len(os.sched_getaffinity(0))
    if module.__name__ == "plait":
        os.environ["PLAIT_THREADS"] = str(threads)
        return module.onnx.InferenceSession(model)
    options = module.SessionOptions()
    options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    # By default its products of bytes saturate on a CPU without VNNI, and give other results.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return module.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def median_seconds(session: Any, feed: dict[str, Any], budget: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 5 :])  # The first runs are the warm-up.


def peak_megabytes() -> float:
    # Unlike getrusage's figure, this one does not start from the parent's.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main() -> None:
    runtime, model, budget, folder, *paths = sys.argv[1:]
    feeds = {Path(path).stem: dict(np.load(path)) for path in paths}
    module = importlib.import_module(runtime)
    start = time.perf_counter()
    session = open_session(module, model)
    figures = {"load": time.perf_counter() - start}
    session.run(None, next(iter(feeds.values())))
    figures |= {"first result": time.perf_counter() - start, "first memory": peak_megabytes()}
    for name, feed in feeds.items():
        np.save(Path(folder, name), session.run(None, feed)[0])
        figures[name] = median_seconds(session, feed, float(budget))
    print(json.dumps({**figures, "peak memory": peak_megabytes()}))


if __name__ == "__main__":
    main()
