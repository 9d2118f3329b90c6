"""MiniLM at mixed sizes, for more callers than there are cores.

Each caller sends its next request when it has the answer to the last.
"""

from dataclasses import replace
from statistics import median

import numpy as np

from bench.harness import engines as contenders
from bench.harness.engines import ORT
from bench.harness.report import Result, print_table, ratio_result, spread
from bench.harness.runner import Contender, Race, Track, Turn
from tests.support.encoders import download_minilm, padded_batch

SIZES = [(1, 12), (1, 64), (1, 23), (4, 31), (1, 8), (1, 128), (1, 40), (2, 19), (1, 16), (1, 90)]
# The processes, and the threads in each.
LOADS = {"8 request threads": (1, 8), "4 processes": (4, 1)}
# A 99th percentile needs over a hundred requests.
TURN_LENGTH = 5


def field_for(track: Track) -> list[Contender]:
    """Plait has its defaults. ONNX Runtime's suit a single caller, so it tries others too."""
    path, feeds = download_minilm(), [padded_batch(*size) for size in SIZES]
    field = [contenders.on_file("Plait", "plait", path, feeds)]
    for tuned in contenders.tuned(track, "minilm", download_minilm, "bert"):
        field += [
            contenders.on_file(ORT, "onnxruntime", path, feeds),
            contenders.on_file(
                f"{ORT}, tuned, no spinning", "onnxruntime", tuned, feeds, spins=False
            ),
            contenders.on_file(f"{ORT}, tuned, one thread", "onnxruntime", tuned, feeds, threads=1),
        ]
    return field


def throughputs(turns: list[Turn]) -> list[float]:
    return [len(turn.times) / turn.elapsed for turn in turns]


def tails(turns: list[Turn]) -> list[float]:
    return [float(np.percentile(turn.times, 99)) * 1e3 for turn in turns]


def judge(race: Race) -> list[Result]:
    """Each figure is held to the settings that are best for it."""
    if not race.peers:
        return []
    busiest = max(race.peers, key=lambda name: median(throughputs(race.turns[name])))
    promptest = min(race.peers, key=lambda name: median(tails(race.turns[name])))
    ours = race.turns[race.ours]
    rates = np.divide(throughputs(ours), throughputs(race.turns[busiest]))
    waits = np.divide(tails(race.turns[promptest]), tails(ours))
    return [
        ratio_result(f"{race.label}: throughput", rates.tolist(), busiest, 1),
        ratio_result(f"{race.label}: p99 latency", waits.tolist(), promptest, 1),
    ]


def run(track: Track) -> list[Result]:
    if not track.wants("minilm"):
        return []
    races = []
    for label, (processes, callers) in LOADS.items():
        field = [replace(x, processes=processes, callers=callers) for x in field_for(track)]
        races.append(track.race(f"MiniLM, {label}", field, length=TURN_LENGTH))
    rows = [
        [race.label, name, spread(throughputs(turns), ".0f"), spread(tails(turns), ".0f")]
        for race in races
        for name, turns in race.turns.items()
    ]
    print_table(["Work", "Contender", "Requests a second", "p99, ms"], rows)
    return [result for race in races for result in judge(race)]
