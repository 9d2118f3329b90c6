"""Bare matrix products, with nothing to fuse."""

from pathlib import Path

import numpy as np

from bench.harness import engines as contenders
from bench.harness.operations import count_operations
from bench.harness.report import Result, against_fastest, against_own, print_times, share_of_peak
from bench.harness.runner import Contender, Race, Track
from bench.models import Feed
from bench.models.real_models import noise
from tests.support.graph_builder import GraphBuilder, save_graph

LARGE = 2048
COMPUTED = 1024
CHAIN_ROWS = [16, 128, 2048]
CHAIN_WIDTHS = [(384, 384), (384, 1536), (768, 3072)]
# More than a last-level cache holds, so each product finds its weights in main memory.
CHAIN_WEIGHT_BYTES = 64e6


def operands(size: int) -> Feed:
    return {"a": noise(size, size), "b": noise(size, size, seed=1)}


def race_file(
    track: Track, label: str, path: Path, feed: Feed, others: list[Contender], target: float | None
) -> tuple[Race, list[Result]]:
    field = [contenders.plait(path, feed), contenders.onnx_runtime(path, feed), *others]
    race = track.race(label, field, probe="fma_peak")
    share = share_of_peak(race, count_operations(path, feed), target)
    return race, [*against_fastest(race, None), share]


def reported(outcomes: list[tuple[Race, list[Result]]]) -> list[Result]:
    print_times([race for race, _ in outcomes])
    return [result for _, results in outcomes for result in results]


def large(track: Track) -> list[Result]:
    both = operands(LARGE)
    # Inductor would call the same library as eager mode does.
    eager = contenders.pytorch("formulas.on_torch", name="product", feed=both)[0]

    def race(kind: str, feed: Feed) -> tuple[Race, list[Result]]:
        def product(op: GraphBuilder, a: str, b: str | None = None) -> str:
            return op("MatMul", a, b or both["b"])

        path = save_graph(track.folder / "product.onnx", product, feed)
        others = [contenders.openvino(path, feed), eager]
        return race_file(track, f"Matmul {LARGE}x{LARGE}, {kind}", path, feed, others, 0.9)

    feeds = {"constant weights": {"a": both["a"]}, "run-time operands": both}
    return reported([race(kind, feed) for kind, feed in feeds.items() if track.wants("matmul")])


def save_chain(path: Path, narrow: int, wide: int) -> Path:
    """Products that go from `narrow` columns to `wide` and back."""
    pairs = round(CHAIN_WEIGHT_BYTES / (8 * narrow * wide))

    def chain(op: GraphBuilder, x: str) -> str:
        for seed, (rows, columns) in enumerate([(narrow, wide), (wide, narrow)] * pairs):
            x = op("MatMul", x, noise(rows, columns, seed=seed) * np.float32(rows**-0.5))
        return x

    return save_graph(path, chain, {"x": noise(0, narrow)})


def chains(track: Track) -> list[Result]:
    outcomes = []
    for narrow, wide in CHAIN_WIDTHS:
        if track.wants(f"chain-{wide}"):
            path = save_chain(track.folder / f"chain-{wide}.onnx", narrow, wide)
            for rows in CHAIN_ROWS:
                label = f"{narrow} to {wide} columns and back, {rows} rows"
                outcomes.append(race_file(track, label, path, {"x": noise(rows, narrow)}, [], None))
    return reported(outcomes)


def computed(track: Track) -> list[Result]:
    if not track.wants("compute"):
        return []
    field = [
        Contender(label, "plait", "formulas.on_plait", {"name": name, "feed": operands(COMPUTED)})
        for label, name in [("`compute`", "computed-product"), ("`matmul`", "product")]
    ]
    race = track.race(f"A {COMPUTED}x{COMPUTED} product written with `compute`", field)
    print_times([race])
    return [against_own(race, "`matmul`", None)]
