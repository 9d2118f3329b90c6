"""Loops, linear algebra and transforms against JAX, and loops over a few numbers against Numba."""

from statistics import median

from bench.harness.report import Result, against_fastest, mean_result, print_times
from bench.harness.runner import Engine, Harness
from bench.harness.workloads.scalar_loops import LABELS
from bench.harness.workloads.scientific import PROGRAMS

KEYS = [*PROGRAMS, *LABELS]


def _compare(
    harness: Harness, labels: dict[str, str], module: str, peer: str, target: float
) -> list[Result]:
    def engines(name: str) -> list[Engine]:
        return [
            Engine(shown, shown.lower(), f"{module}.on_{shown.lower()}", {"name": name})
            for shown in ("Plait", peer)
        ]

    benchmarks = [
        harness.run(label, engines(name)) for name, label in labels.items() if harness.wants(name)
    ]
    print_times(benchmarks)
    return [result for benchmark in benchmarks for result in against_fastest(benchmark, target)]


def run(harness: Harness) -> list[Result]:
    labels = {name: label for name, (label, _) in PROGRAMS.items()}
    results = _compare(harness, labels, "scientific", "JAX", 0.9)
    mean = mean_result([median(x.ratios) for x in results], "scientific programs", 2)
    return [*results, *mean, *_compare(harness, LABELS, "scalar_loops", "Numba", 1 / 1.3)]
