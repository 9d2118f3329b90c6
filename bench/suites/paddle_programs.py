"""Programs that Paddle saved, whole and decomposed, against its predictor with oneDNN."""

import os
import subprocess
from dataclasses import replace
from statistics import median

import numpy as np

from bench.harness import engines
from bench.harness.report import Result, against_fastest, against_own, mean_result, print_times
from bench.harness.runner import Engine, Harness
from tests.support import ROOT

MODELS = ["resnet18", "mobilenet_v3", "encoder", "detector", "recognizer", "loop"]


def run(harness: Harness) -> list[Result]:
    names, script = list(filter(harness.wants, MODELS)), ROOT / "tests/paddle/save_programs.py"
    subprocess.run(
        [os.environ["PADDLE_PYTHON"], script, harness.folder, *names],
        check=True,
        capture_output=True,
    )
    benchmarks, results, ratios = [], [], []
    for name in names:
        folder = harness.folder / name
        feed = dict(np.load(folder / "inputs0.npz"))
        compared = [
            engines.plait(folder, feed),
            replace(
                engines.plait(folder / "primitives", feed, "Plait, decomposed"), is_comparable=False
            ),
            Engine(
                "Paddle",
                "paddle",
                "paddle_programs.predictor",
                {"folder": str(folder), "feed": feed},
            ),
        ]
        benchmarks.append(benchmark := harness.run(name, compared))
        results += against_fastest(benchmark, None)
        ratios += [median(benchmark.ratios(peer)) for peer in benchmark.peers]
        # This is the decomposed form's time over the whole one's.
        results.append(against_own(benchmark, "Plait, decomposed", None))
        results[-1].target, results[-1].is_met = (
            "at most 1.10x",
            median(benchmark.ratios("Plait, decomposed")) <= 1.1,
        )
    print_times(benchmarks)
    return results + mean_result(ratios, "programs", 1.3)
