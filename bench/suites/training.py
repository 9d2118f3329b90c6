"""A whole training step against PyTorch's: forward, backward and the optimiser."""

from statistics import median

from bench.harness import engines
from bench.harness.report import Result, against_fastest, mean_result, print_table, print_times
from bench.harness.runner import Benchmark, Engine, Harness, Start

SMALL_MODELS = {"mlp": "MLP 784-512-512-10, batch 128", "gpt": "GPT, 4 layers of 256, batch 8x128"}
# The first losses must agree this closely. Each step amplifies the rounding of the one before.
TOLERANCE = 1e-3


def engines_for(name: str) -> list[Engine]:
    ours = Engine("Plait", "plait", "training.on_plait", {"name": name})
    return [ours, *engines.pytorch("training.on_torch", name == "resnet18", name=name)]


def resnet(harness: Harness) -> list[Result]:
    if not harness.wants("resnet18"):
        return []
    benchmark = harness.run(
        "ResNet-18 training step, 32 of 32x32", engines_for("resnet18"), TOLERANCE
    )
    print_times([benchmark])
    return against_fastest(benchmark, 1.2)


def print_costs(benchmark: Benchmark, cold: Start) -> None:
    def row(name: str, start: Start, memory: float) -> list[str]:
        return [name, f"{start.seconds:.2f} s", f"{memory - start.idle_memory:.0f} MB"]

    rows = [
        row(name, benchmark.starts[name], turns[-1].memory)
        for name, turns in benchmark.turns.items()
    ]
    rows.append(row("Plait, empty kernel cache", cold, cold.memory))
    print_table([benchmark.label, "Set-up and first step", "Peak memory after the imports"], rows)


def time_small(harness: Harness, name: str) -> Benchmark:
    compared = engines_for(name)
    with harness.launch(compared[0]) as process:
        cold = process.start()
    # The engines start one at a time, since their starts are reported.
    benchmark = harness.run(SMALL_MODELS[name], compared, TOLERANCE, length=3, jobs=1)
    print_costs(benchmark, cold)
    return benchmark


def small(harness: Harness) -> list[Result]:
    benchmarks = [time_small(harness, name) for name in SMALL_MODELS if harness.wants(name)]
    print_times(benchmarks)
    results = [result for benchmark in benchmarks for result in against_fastest(benchmark, None)]
    return results + mean_result([median(x.ratios) for x in results], "training steps", None)
