"""Compares a training step with PyTorch's, and a product written with `compute` with `matmul`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import Figures, spread

MODELS = {"mlp": "MLP 784-512-512-10, batch 128", "gpt": "GPT, 4 layers of 256, batch 8x128"}
PEERS = {"eager": "PyTorch eager", "compiled": "torch.compile"}
# Longer than any contender's idle threads spin.
SETTLING_SECONDS = 0.3


class Contender:
    """A process that has set up one workload, and times it on request."""

    def __init__(self, python: str, runtime: str, workload: str, cache: str) -> None:
        script = Path(__file__).with_name("training_contender.py")
        # NumPy's own threads would otherwise spin on the cores while a contender starts.
        settings = {"PLAIT_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": "1"}
        self.name = f"{runtime} on {workload}"
        self.process = subprocess.Popen(
            [python, str(script), runtime, workload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"TORCHINDUCTOR_CACHE_DIR": cache} | os.environ | settings,
            text=True,
        )
        self.first = self.run(0)

    def run(self, seconds: float) -> Figures:
        assert self.process.stdin
        assert self.process.stdout
        time.sleep(SETTLING_SECONDS)
        print(seconds, file=self.process.stdin, flush=True)
        figures: Figures = json.loads(
            self.process.stdout.readline() or sys.exit(f"{self.name} failed")
        )
        return figures


def race(contenders: dict[str, Contender], options: argparse.Namespace) -> dict[str, list[Figures]]:
    """Runs the contenders in alternating rounds, and then ends them."""
    rounds: dict[str, list[Figures]] = {name: [] for name in contenders}
    for number in range(options.rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            rounds[name].append(contenders[name].run(options.seconds))
    for contender in contenders.values():
        contender.process.communicate()
    return rounds


def milliseconds(runs: list[Figures]) -> list[float]:
    return [run["seconds"] * 1e3 for run in runs]


def speed_ratios(ours: list[Figures], theirs: list[Figures]) -> list[float]:
    return [peer["seconds"] / mine["seconds"] for mine, peer in zip(ours, theirs, strict=True)]


def compare_step(model: str, options: argparse.Namespace, cache: str) -> float:
    """Prints a table, and returns the speed ratio to the faster peer."""
    print(f"== {MODELS[model]}", flush=True)
    cold = Contender(sys.executable, "plait", model, cache)
    cold.process.communicate()
    contenders = {"Plait": Contender(sys.executable, "plait", model, cache)}
    for runtime, name in PEERS.items():
        contenders[name] = Contender(options.torch_python, runtime, model, cache)
    rounds = race(contenders, options)
    print(f"{'':16}{'step, ms':28}{'speed ratio':24}{'first step':>12}{'peak memory':>14}")
    ratios = []
    for name, runs in rounds.items():
        first = contenders[name].first
        if not runs[-1]["result"] < first["result"]:
            sys.exit(f"{name}: the loss went from {first['result']} to {runs[-1]['result']}")
        ratio = speed_ratios(rounds["Plait"], runs)
        ratios.append(statistics.median(ratio))
        print(
            f"{name:16}{spread(milliseconds(runs), '.2f'):28}"
            f"{spread(ratio, '.2f') if name != 'Plait' else '':24}"
            f"{first['seconds']:10.2f} s{runs[-1]['peak memory']:11.0f} MB"
        )
    print(
        f"{'Plait, with an empty kernel cache':68}"
        f"{cold.first['seconds']:10.2f} s{cold.first['peak memory']:11.0f} MB\n",
        flush=True,
    )
    return min(ratios[1:])


def compare_compute(options: argparse.Namespace, cache: str) -> None:
    print("== A 1024x1024 product", flush=True)
    names = ["matmul", "compute"]
    rounds = race(
        {name: Contender(sys.executable, "plait", name, cache) for name in names}, options
    )
    for name, runs in rounds.items():
        print(f"{name:16}{spread(milliseconds(runs), '.2f')} ms")
    ratios = speed_ratios(rounds["compute"], rounds["matmul"])
    print(f"speed ratio of compute to matmul: {spread(ratios, '.2f')}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--torch-python",
        default=os.environ.get("TORCH_PYTHON"),
        help="a Python that has PyTorch (default: $TORCH_PYTHON)",
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender in a round")
    parser.add_argument("--only", choices=[*MODELS, "compute"], action="append")
    options = parser.parse_args()
    chosen = options.only or [*MODELS, "compute"]
    models = [model for model in MODELS if model in chosen]
    if models and not options.torch_python:
        parser.error("the training steps need --torch-python or $TORCH_PYTHON")
    cores = sorted(os.sched_getaffinity(0))
    print(f"Cores {cores}. Medians of {options.rounds} rounds, with their range.")
    print("Memory is the peak resident size, less that after the imports.\n")
    with tempfile.TemporaryDirectory() as cache:
        if "compute" in chosen:
            compare_compute(options, cache)
        ratios = [compare_step(model, options, cache) for model in models]
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"Geometric mean of the speed ratios to the faster peer: {mean:.2f}")


if __name__ == "__main__":
    main()
