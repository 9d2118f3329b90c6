"""MiniLM at mixed sizes, for more callers than there are cores.

Each caller sends its next request when it has the answer to the last.
"""

from dataclasses import replace
from statistics import median

import numpy as np

from bench.harness import engines
from bench.harness.engines import ORT
from bench.harness.report import Result, print_table, ratio_result, spread
from bench.harness.runner import Benchmark, Engine, Harness, Turn
from tests.support.encoders import download_minilm, padded_batch

SIZES = [(1, 12), (1, 64), (1, 23), (4, 31), (1, 8), (1, 128), (1, 40), (2, 19), (1, 16), (1, 90)]
# Each load is a number of processes, and of threads in each.
LOADS = {"8 request threads": (1, 8), "4 processes": (4, 1)}
# A 99th percentile needs over a hundred requests.
TURN_LENGTH = 5


def engines_for(harness: Harness) -> list[Engine]:
    """Plait has its defaults. ONNX Runtime's suit a single caller, so it tries others too."""
    path, feeds = download_minilm(), [padded_batch(*size) for size in SIZES]
    compared = [engines.on_file("Plait", "plait", path, feeds)]
    for tuned in engines.tuned(harness, "minilm", download_minilm, "bert"):
        compared += [
            engines.on_file(ORT, "onnxruntime", path, feeds),
            engines.on_file(f"{ORT}, tuned, no spinning", "onnxruntime", tuned, feeds, spins=False),
            engines.on_file(f"{ORT}, tuned, one thread", "onnxruntime", tuned, feeds, threads=1),
        ]
    return compared


def throughputs(turns: list[Turn]) -> list[float]:
    return [len(turn.times) / turn.elapsed for turn in turns]


def tails(turns: list[Turn]) -> list[float]:
    return [float(np.percentile(turn.times, 99)) * 1e3 for turn in turns]


def judge(benchmark: Benchmark) -> list[Result]:
    """Each figure is held to the settings that are best for it."""
    if not benchmark.peers:
        return []
    busiest = max(benchmark.peers, key=lambda name: median(throughputs(benchmark.turns[name])))
    promptest = min(benchmark.peers, key=lambda name: median(tails(benchmark.turns[name])))
    ours = benchmark.turns[benchmark.ours]
    rates = np.divide(throughputs(ours), throughputs(benchmark.turns[busiest]))
    waits = np.divide(tails(benchmark.turns[promptest]), tails(ours))
    return [
        ratio_result(f"{benchmark.label}: throughput", rates.tolist(), busiest, 1),
        ratio_result(f"{benchmark.label}: p99 latency", waits.tolist(), promptest, 1),
    ]


def run(harness: Harness) -> list[Result]:
    if not harness.wants("minilm"):
        return []
    benchmarks = []
    for label, (processes, callers) in LOADS.items():
        compared = [replace(x, processes=processes, callers=callers) for x in engines_for(harness)]
        benchmarks.append(harness.run(f"MiniLM, {label}", compared, length=TURN_LENGTH))
    rows = [
        [benchmark.label, name, spread(throughputs(turns), ".0f"), spread(tails(turns), ".0f")]
        for benchmark in benchmarks
        for name, turns in benchmark.turns.items()
    ]
    print_table(["Work", "Engine", "Requests a second", "p99, ms"], rows)
    return [result for benchmark in benchmarks for result in judge(benchmark)]
