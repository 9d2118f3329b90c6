"""Prints figures beside their targets, as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median

from bench.harness.runner import Benchmark


@dataclass
class Result:
    work: str
    figure: str
    target: str = ""
    is_met: bool | None = None
    # The chart shows these ratios: how many times as fast as `peer` Plait was, in each round.
    ratios: list[float] = field(default_factory=list)
    peer: str = ""


def spread(values: Sequence[float], form: str = ".2f", unit: str = "") -> str:
    return f"{median(values):{form}}{unit} ({min(values):{form}} to {max(values):{form}})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n", flush=True)


def print_times(benchmarks: list[Benchmark]) -> None:
    """Prints every engine's median, so that nothing hides behind the fastest."""
    names = list(dict.fromkeys(x.name for benchmark in benchmarks for x in benchmark.engines))

    def cell(benchmark: Benchmark, name: str) -> str:
        return f"{median(benchmark.seconds(name)) * 1e3:.2f}" if name in benchmark.turns else ""

    if benchmarks:
        rows = [
            [benchmark.label, *(cell(benchmark, name) for name in names)]
            for benchmark in benchmarks
        ]
        print_table(["Milliseconds", *names], rows)


def print_results(results: list[Result]) -> None:
    verdicts = {True: "yes", False: "**no**", None: ""}
    rows = [[x.work, x.figure, x.target, verdicts[x.is_met]] for x in results]
    print_table(["Work", "Plait", "Target", "Met"], rows)


def ratio_result(work: str, ratios: list[float], peer: str, target: float | None) -> Result:
    result = Result(work, f"{spread(ratios, unit='x')} {peer}", ratios=ratios, peer=peer)
    if target is not None:
        result.target, result.is_met = f"{target:.2f}x", median(ratios) >= target
    return result


def against_fastest(benchmark: Benchmark, target: float | None) -> list[Result]:
    """Compares with the fastest peer. There is no result if no chosen peer can do this work."""
    if not benchmark.peers:
        return []
    return [
        ratio_result(
            benchmark.label,
            benchmark.ratios(benchmark.fastest_peer),
            benchmark.fastest_peer,
            target,
        )
    ]


def against_own(benchmark: Benchmark, name: str, target: float | None) -> Result:
    """Compares Plait with itself or an inexact mode. Neither belongs in the chart of peers."""
    result = ratio_result(benchmark.label, benchmark.ratios(name), name, target)
    result.ratios = []
    return result


def share_result(
    benchmark: Benchmark, work: float, limit: str, unit: str, target: float | None
) -> Result:
    shares = benchmark.shares(work)
    figure = f"{spread(shares, '.0%')} of {limit}, {median(benchmark.limits) / 1e9:.0f} {unit}"
    if target is None:
        return Result(benchmark.label, figure)
    return Result(benchmark.label, figure, f"{target:.0%}", median(shares) >= target)


def share_of_peak(benchmark: Benchmark, operations: float, target: float | None) -> Result:
    return share_result(benchmark, operations, "FMA peak", "GFLOP/s", target)


def mean_result(ratios: list[float], subject: str, target: float | None) -> list[Result]:
    if len(ratios) < 2:
        return []
    mean = statistics.geometric_mean(ratios)
    work, figure = f"Geometric mean of {len(ratios)} {subject}", f"{mean:.2f}x"
    if target is None:
        return [Result(work, figure)]
    # A mean of ratios that all equal the target may round to just below it.
    return [Result(work, figure, f"{target:.2f}x", round(mean, 9) >= target)]
