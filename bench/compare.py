"""Compares Plait with ONNX Runtime: on bare matrix products, on MiniLM, and at start-up."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from encoders import Encoder, GraphBuilder, download_minilm, padded_batch

Figures = dict[str, float]
Feeds = dict[str, dict[str, Any]]

MINILM_SHAPES = [(1, 16), (1, 128), (8, 256)]
PRODUCT_ROWS = [16, 128, 2048]
PRODUCT_WIDTHS = [(384, 384), (384, 1536), (768, 3072)]
# More than a last-level cache holds, so each product finds its weights in main memory.
PRODUCT_WEIGHT_BYTES = 64e6


@dataclass
class Contender:
    name: str
    runtime: str
    model: Path


class Race:
    """Runs contenders in alternating rounds, each run in a new process on the same cores."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder = folder
        self.options = options
        self.peaks: list[float] = []

    def run_once(self, contender: Contender, feeds: Feeds, seconds: float, cache: str) -> Figures:
        results = self.folder / contender.name
        results.mkdir(exist_ok=True)
        paths = [self.folder / f"{name}.npz" for name in feeds]
        for path, feed in zip(paths, feeds.values(), strict=True):
            np.savez(path, **feed)
        script = Path(__file__).with_name("contender.py")
        arguments = [script, contender.runtime, contender.model, seconds, results, *paths]
        # NumPy's own threads would otherwise spin on the cores while a contender starts.
        settings = {"PLAIT_CACHE_DIR": str(self.folder / cache), "OPENBLAS_NUM_THREADS": "1"}
        printed = subprocess.check_output(
            [sys.executable, *map(str, arguments)], env=os.environ | settings
        )
        figures: Figures = json.loads(printed)
        return figures

    def run(self, contenders: list[Contender], feeds: Feeds) -> dict[str, list[Figures]]:
        rounds: dict[str, list[Figures]] = {contender.name: [] for contender in contenders}
        self.peaks = []
        for number in range(self.options.rounds):
            threads = str(len(os.sched_getaffinity(0)))
            self.peaks.append(float(subprocess.check_output([self.options.fma_peak, threads])))
            for contender in contenders[:: -1 if number % 2 else 1]:
                figures = self.run_once(contender, feeds, self.options.seconds, "cache")
                rounds[contender.name].append(figures)
            self.check_outputs(contenders, feeds)
        return rounds

    def check_outputs(self, contenders: list[Contender], feeds: Feeds) -> None:
        for name in feeds:
            ours, *others = (np.load(self.folder / c.name / f"{name}.npy") for c in contenders)
            for contender, theirs in zip(contenders[1:], others, strict=True):
                error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
                if not error < 1e-4:
                    sys.exit(f"{name}: Plait and {contender.name} differ by {error:.1e}")

    def report(self, rounds: dict[str, list[Figures]], operations: dict[str, float]) -> None:
        """Prints a row for each feed and peer. A ratio compares two runs of the same round."""
        peak = statistics.median(self.peaks) * 1e9
        ours, *peers = rounds
        print(f"FMA peak: {spread(self.peaks, '.0f')} GFLOP/s")
        for peer in peers:
            print(f"{'':20}{ours:>24}{peer:>24}   speed ratio")
            medians = []
            for name, count in operations.items():
                times = [[figures[name] for figures in rounds[who]] for who in (ours, peer)]
                ratios = [theirs / mine for mine, theirs in zip(*times, strict=True)]
                medians.append(statistics.median(ratios))
                cells = [
                    f"{time * 1e3:10.2f} ms, {count / time / peak:3.0%} peak"
                    for time in map(statistics.median, times)
                ]
                print(f"{name:20}{cells[0]:>24}{cells[1]:>24}   {spread(ratios, '.2f')}")
            print(f"{'geometric mean':71}{statistics.geometric_mean(medians):.2f}\n", flush=True)


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def product_chain(narrow: int, wide: int) -> tuple[onnx.ModelProto, int]:
    """Products that go from `narrow` columns to `wide` and back, and the number of weights."""
    op = GraphBuilder()
    random = np.random.default_rng(0)
    pairs = round(PRODUCT_WEIGHT_BYTES / (8 * narrow * wide))
    x = "x"
    for rows, columns in [(narrow, wide), (wide, narrow)] * pairs:
        weights = random.standard_normal((rows, columns), np.float32) * np.float32(rows**-0.5)
        x = op("MatMul", x, weights)
    ends = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", narrow])
        for name in ("x", x)
    ]
    return op.finish(ends[:1], ends[1:], opset=17), 2 * pairs * narrow * wide


def compare_products(race: Race) -> None:
    random = np.random.default_rng(0)
    for narrow, wide in PRODUCT_WIDTHS:
        print(f"== Bare products, {narrow} to {wide} columns and back, with cold weights")
        model, weights = product_chain(narrow, wide)
        onnx.save(model, path := race.folder / "products.onnx")
        feeds = {
            f"{rows} rows": {"x": random.standard_normal((rows, narrow), np.float32)}
            for rows in PRODUCT_ROWS
        }
        contenders = [Contender("Plait", "plait", path), Contender("ORT", "onnxruntime", path)]
        operations = {name: 2.0 * len(feed["x"]) * weights for name, feed in feeds.items()}
        race.report(race.run(contenders, feeds), operations)


def encoder_operations(batch: int, length: int) -> float:
    """Those of the matrix products alone."""
    sizes = Encoder()
    per_token = 4 * sizes.width**2 + 2 * sizes.width * sizes.hidden + 2 * length * sizes.width
    return 2.0 * batch * length * sizes.layers * per_token


def minilm_contenders(folder: Path) -> list[Contender]:
    """The third is ONNX Runtime on a file that its offline transformer optimiser has rewritten."""
    model, tuned = download_minilm(), folder / "tuned.onnx"
    optimizer = [sys.executable, "-m", "onnxruntime.transformers.optimizer", "--model_type=bert"]
    subprocess.run(
        [*optimizer, f"--input={model}", f"--output={tuned}", "--opt_level=0"],
        check=True,
        capture_output=True,
    )
    return [
        Contender("Plait", "plait", model),
        Contender("ORT", "onnxruntime", model),
        Contender("ORT, tuned offline", "onnxruntime", tuned),
    ]


def compare_minilm(race: Race) -> None:
    print("== MiniLM")
    feeds = {f"{b}x{n}": padded_batch(b, n) for b, n in MINILM_SHAPES}
    rounds = race.run(minilm_contenders(race.folder), feeds)
    race.report(rounds, {f"{b}x{n}": encoder_operations(b, n) for b, n in MINILM_SHAPES})
    for name, runs in rounds.items():
        print(f"{name:20}peak memory {spread([run['peak memory'] for run in runs], '.0f')} MB")


def compare_start(race: Race) -> None:
    print("\n== MiniLM: load and first result at 1x128")
    feeds = {"1x128": padded_batch(1, 128)}
    plait = Contender("Plait", "plait", download_minilm())
    starts = {
        "Plait, empty cache": plait,
        "Plait, warm cache": plait,
        "ORT": Contender("ORT", "onnxruntime", plait.model),
    }
    rounds = [
        [race.run_once(contender, feeds, 0, f"cache-{number}") for contender in starts.values()]
        for number in range(race.options.rounds)
    ]
    for name, runs in zip(starts, zip(*rounds, strict=True), strict=True):
        seconds = spread([run["first result"] for run in runs], ".3f")
        memory = spread([run["first memory"] for run in runs], ".0f")
        print(f"{name:20}{seconds} s, peak memory {memory} MB")


def main() -> None:
    parts = {"products": compare_products, "minilm": compare_minilm, "start": compare_start}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fma-peak", required=True, help="the program that measures it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each shape in a round")
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    print(f"Cores {cores}. Medians of {options.rounds} rounds, with their range.\n")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only or parts:
            parts[name](Race(Path(folder), options))


if __name__ == "__main__":
    main()
