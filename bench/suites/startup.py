"""Opening a model in a new process, with its file in the page cache."""

from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.harness import engines
from bench.harness.engines import ORT
from bench.harness.report import Result, print_table, ratio_result, spread
from bench.harness.runner import Engine, Harness, Turn
from bench.models import Feed

from .models import chosen_cases

COLD, WARM = "Plait, empty kernel cache", "Plait, warm kernel cache"
COLD_TARGET_SECONDS = 2


class Opening(NamedTuple):
    # A runtime may put off work until the first call. So this is the time to the first result,
    # less what a later call takes.
    seconds: float
    memory: float


def open_once(harness: Harness, engine: Engine, cache: str) -> Opening:
    with harness.launch(engine, cache) as process:
        start = process.start()
        return Opening(start.seconds - Turn(**process.ask(0)).seconds, start.memory)


def measure(harness: Harness, label: str, path: Path, feed: Feed) -> dict[str, list[Opening]]:
    compared = [engines.plait(path, feed, COLD), engines.plait(path, feed, WARM)]
    compared = harness.chosen([*compared, engines.on_file(ORT, "onnxruntime", path, [feed])])
    openings: dict[str, list[Opening]] = {engine.name: [] for engine in compared}
    for number in range(harness.rounds):
        # The cold start comes first, and fills the cache that this round's warm one finds.
        for engine in [compared[0], *compared[1:][:: -1 if number % 2 else 1]]:
            openings[engine.name].append(open_once(harness, engine, f"{label}, {number}"))
    return openings


def judge(
    label: str, openings: dict[str, list[Opening]], cold_target: float = COLD_TARGET_SECONDS
) -> list[Result]:
    seconds = {name: [x.seconds for x in runs] for name, runs in openings.items()}
    is_met = median(seconds[COLD]) < cold_target
    figure, target = spread(seconds[COLD], unit=" s"), f"under {cold_target} s"
    results = [Result(f"{label}, cold compile", figure, target, is_met)]
    if ORT in seconds:
        ratios = [theirs / ours for ours, theirs in zip(seconds[WARM], seconds[ORT], strict=True)]
        results.append(ratio_result(f"{label}, warm load", ratios, ORT, 1))
    return results


def print_openings(measured: dict[str, dict[str, list[Opening]]]) -> None:
    def cell(runs: list[Opening]) -> str:
        memory = median(x.memory for x in runs)
        return f"{spread([x.seconds for x in runs], unit=' s')}, {memory:.0f} MB"

    if measured:
        rows = [[label, *map(cell, openings.values())] for label, openings in measured.items()]
        print_table(["Time and peak memory", *next(iter(measured.values()))], rows)


def run(harness: Harness) -> list[Result]:
    cases = chosen_cases(harness, "minilm-1x128", "bert", "resnet50")
    measured = {x.label: measure(harness, x.label, x.path(), x.feed()) for x in cases}
    print_openings(measured)
    return [result for label, openings in measured.items() for result in judge(label, openings)]
