"""Compares Plait with ONNX Runtime on published models: the cold compile, and the speed."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from compare import Contender, Feeds, Figures, Race, spread
from real_models import MODELS

# Only a guard against timing a wrong result. The tests hold each model to its own bound.
TOLERANCES = {"float32": 1e-4, "int4": 1e-4, "float16": 1e-2, "int8": 0.2}


def race_model(name: str, feeds: Feeds, race: Race) -> list[list[Figures]]:
    """The rounds of Plait and of ONNX Runtime. Plait starts each with an empty cache."""
    path = MODELS[name].path()
    contenders = [Contender("Plait", "plait", path), Contender("ORT", "onnxruntime", path)]
    rounds: dict[str, list[Figures]] = {contender.name: [] for contender in contenders}
    for number in range(race.options.rounds):
        for contender in contenders[:: -1 if number % 2 else 1]:
            figures = race.run_once(contender, feeds, race.options.seconds, f"cache-{number}")
            rounds[contender.name].append(figures)
    return list(rounds.values())


def report_speed(size: str, ours: list[Figures], theirs: list[Figures], error: float) -> None:
    ratios = [other[size] / mine[size] for mine, other in zip(ours, theirs, strict=True)]
    times = [statistics.median(run[size] for run in runs) * 1e3 for runs in (ours, theirs)]
    print(
        f"  {size:14}Plait {times[0]:8.2f} ms   ORT {times[1]:8.2f} ms"
        f"   speed ratio {spread(ratios, '.2f')}   difference {error:.0e}"
    )


def report_start(size: str, ours: list[Figures], theirs: list[Figures]) -> None:
    """The compile is the load and the first call, less what a later call takes."""
    cold = [[run["first result"] - run[size] for run in runs] for runs in (ours, theirs)]
    loads = [run["load"] for run in ours]
    print(
        f"  {'cold compile':14}Plait {spread(cold[0], '.2f')} s, "
        f"its load alone {spread(loads, '.2f')} s   ORT {spread(cold[1], '.2f')} s",
        flush=True,
    )


def compare_model(name: str, options: argparse.Namespace) -> bool:
    """Whether the results agree."""
    print(f"{name} ({MODELS[name].precision})", flush=True)
    feeds = dict(list(MODELS[name].feeds().items())[: options.sizes])
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = race_model(name, feeds, Race(Path(folder), options))
        errors = []
        for size in feeds:
            actual, expected = (np.load(Path(folder, x, f"{size}.npy")) for x in ("Plait", "ORT"))
            errors.append(float(np.linalg.norm(actual - expected) / np.linalg.norm(expected)))
            report_speed(size, ours, theirs, errors[-1])
    report_start(next(iter(feeds)), ours, theirs)
    return all(error < TOLERANCES[MODELS[name].precision] for error in errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, action="append", help="all, by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each size in a round")
    parser.add_argument("--sizes", type=int, choices=[1, 2], default=1, help="for each model")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    print(f"Cores {cores}. Medians of {options.rounds} rounds, with their range.")
    print("ONNX Runtime has session.x64quantprecision=1, under which int8 products are exact.\n")
    wrong = [name for name in options.model or MODELS if not compare_model(name, options)]
    if wrong:
        sys.exit(f"Plait and ONNX Runtime differ on {', '.join(wrong)}")


if __name__ == "__main__":
    main()
