"""Bare matrix products, with nothing to fuse."""

from pathlib import Path

import numpy as np

from bench.harness import engines
from bench.harness.operations import count_operations
from bench.harness.report import Result, against_fastest, against_own, print_times, share_of_peak
from bench.harness.runner import Benchmark, Engine, Harness
from bench.models import Feed
from bench.models.real_models import noise
from tests.support.graph_builder import GraphBuilder, save_graph

LARGE = 2048
COMPUTED = 1024
CHAIN_ROWS = [16, 128, 2048]
CHAIN_WIDTHS = [(384, 384), (384, 1536), (768, 3072)]
# A chain's weights exceed a last-level cache, so each product finds its own in main memory.
CHAIN_WEIGHT_BYTES = 64e6


def operands(size: int) -> Feed:
    return {"a": noise(size, size), "b": noise(size, size, seed=1)}


def time_file(
    harness: Harness, label: str, path: Path, feed: Feed, others: list[Engine], target: float | None
) -> tuple[Benchmark, list[Result]]:
    compared = [engines.plait(path, feed), engines.onnx_runtime(path, feed), *others]
    benchmark = harness.run(label, compared, probe="fma_peak")
    share = share_of_peak(benchmark, count_operations(path, feed), target)
    return benchmark, [*against_fastest(benchmark, None), share]


def reported(outcomes: list[tuple[Benchmark, list[Result]]]) -> list[Result]:
    print_times([benchmark for benchmark, _ in outcomes])
    return [result for _, results in outcomes for result in results]


def large(harness: Harness) -> list[Result]:
    both = operands(LARGE)
    # Inductor would call the same library as eager mode does.
    eager = engines.pytorch("formulas.on_torch", name="product", feed=both)[0]

    def measure(kind: str, feed: Feed) -> tuple[Benchmark, list[Result]]:
        def product(op: GraphBuilder, a: str, b: str | None = None) -> str:
            return op("MatMul", a, b or both["b"])

        path = save_graph(harness.folder / "product.onnx", product, feed)
        others = [engines.openvino(path, feed), eager]
        return time_file(harness, f"Matmul {LARGE}x{LARGE}, {kind}", path, feed, others, 0.9)

    feeds = {"constant weights": {"a": both["a"]}, "run-time operands": both}
    return reported(
        [measure(kind, feed) for kind, feed in feeds.items() if harness.wants("matmul")]
    )


def save_chain(path: Path, narrow: int, wide: int) -> Path:
    """Saves a chain of products that go from `narrow` columns to `wide` and back."""
    pairs = round(CHAIN_WEIGHT_BYTES / (8 * narrow * wide))

    def chain(op: GraphBuilder, x: str) -> str:
        for seed, (rows, columns) in enumerate([(narrow, wide), (wide, narrow)] * pairs):
            x = op("MatMul", x, noise(rows, columns, seed=seed) * np.float32(rows**-0.5))
        return x

    return save_graph(path, chain, {"x": noise(0, narrow)})


def chains(harness: Harness) -> list[Result]:
    outcomes = []
    for narrow, wide in CHAIN_WIDTHS:
        if harness.wants(f"chain-{wide}"):
            path = save_chain(harness.folder / f"chain-{wide}.onnx", narrow, wide)
            for rows in CHAIN_ROWS:
                label = f"{narrow} to {wide} columns and back, {rows} rows"
                outcomes.append(
                    time_file(harness, label, path, {"x": noise(rows, narrow)}, [], None)
                )
    return reported(outcomes)


def computed(harness: Harness) -> list[Result]:
    if not harness.wants("compute"):
        return []
    compared = [
        Engine(label, "plait", "formulas.on_plait", {"name": name, "feed": operands(COMPUTED)})
        for label, name in [("`compute`", "computed-product"), ("`matmul`", "product")]
    ]
    benchmark = harness.run(f"A {COMPUTED}x{COMPUTED} product written with `compute`", compared)
    print_times([benchmark])
    return [against_own(benchmark, "`matmul`", None)]
