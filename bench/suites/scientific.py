"""Loops, linear algebra and transforms against JAX, and loops over a few numbers against Numba."""

from collections.abc import Callable
from statistics import median

from bench.harness.report import Result, against_fastest, mean_result, print_times
from bench.harness.runner import Engine, Harness
from bench.harness.workloads import cores
from bench.harness.workloads.scalar_loops import LABELS
from bench.harness.workloads.scientific import PROGRAMS

KEYS = [*PROGRAMS, *LABELS]


def _against_jax(name: str) -> list[Engine]:
    """JAX runs some of the programs faster if it has only one core."""
    given = {"name": name}
    engines = [
        Engine("Plait", "plait", "scientific.on_plait", given),
        Engine("JAX", "jax", "scientific.on_jax", given),
        Engine("JAX, one core", "jax", "scientific.on_jax", {**given, "is_on_one_core": True}),
    ]
    return engines if cores() > 1 else engines[:2]


def _against_numba(name: str) -> list[Engine]:
    return [
        Engine("Plait", "plait", "scalar_loops.on_plait", {"name": name}),
        Engine("Numba", "numba", "scalar_loops.on_numba", {"name": name}),
    ]


def _compare(
    harness: Harness, labels: dict[str, str], engines: Callable[[str], list[Engine]], target: float
) -> list[Result]:
    benchmarks = [
        harness.run(label, engines(name)) for name, label in labels.items() if harness.wants(name)
    ]
    print_times(benchmarks)
    return [result for benchmark in benchmarks for result in against_fastest(benchmark, target)]


def run(harness: Harness) -> list[Result]:
    labels = {name: label for name, (label, _) in PROGRAMS.items()}
    results = _compare(harness, labels, _against_jax, 0.9)
    mean = mean_result([median(x.ratios) for x in results], "scientific programs", 2)
    return [*results, *mean, *_compare(harness, LABELS, _against_numba, 1 / 1.3)]
