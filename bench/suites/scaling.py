"""How the time to compile grows with a graph, and how soon one past the limits is refused."""

from statistics import median

from bench.harness.load_once import load_once
from bench.harness.report import Result, spread
from bench.harness.runner import BenchmarkError, Harness
from bench.models.large_graphs import GRAPHS
from bench.models.past_limits import PAST_LIMITS

SIZES = (10_000, 100_000)
MEMORY_CAP = 10**9


def growth(harness: Harness, name: str) -> Result:
    paths = [harness.folder / f"{name}-{nodes}.onnx" for nodes in SIZES]
    for path, nodes in zip(paths, SIZES, strict=True):
        path.write_bytes(GRAPHS[name](nodes).SerializeToString())
    rounds = [[load_once(path) for path in paths] for _ in range(harness.rounds)]
    if refusal := "".join(loading.refusal for loading in rounds[0]):
        raise BenchmarkError(f"{name}: {refusal}")
    ratios = [large.seconds / small.seconds for small, large in rounds]
    seconds = median(large.seconds for _, large in rounds)
    figure = f"{seconds:.1f} s, {spread(ratios, '.1f', 'x')} the time of {SIZES[0]:,}"
    return Result(f"Compiling {SIZES[1]:,} nodes, {name}", figure, "about 10x")


def refusal(harness: Harness, name: str) -> Result:
    path = harness.folder / f"{name}.onnx"
    path.write_bytes(PAST_LIMITS[name].build())
    rounds = [load_once(path, MEMORY_CAP) for _ in range(harness.rounds)]
    if PAST_LIMITS[name].limit not in rounds[0].refusal:
        raise BenchmarkError(f"{name} was not refused for its limit")
    seconds = [loading.seconds for loading in rounds]
    return Result(f"Refusing {name}", spread(seconds, ".3f", " s"), "under 1 s", max(seconds) < 1)


def compiles(harness: Harness) -> list[Result]:
    return [growth(harness, name) for name in GRAPHS if harness.wants(name)]


def refusals(harness: Harness) -> list[Result]:
    return [refusal(harness, name) for name in PAST_LIMITS if harness.wants(name)]
