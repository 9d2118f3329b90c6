"""Attention over long sequences, against PyTorch's own kernel."""

from itertools import pairwise

from bench.harness import engines
from bench.harness.report import Result, against_fastest, print_table, print_times
from bench.harness.runner import Engine, Harness
from bench.models.real_models import noise

HEADS, HEAD_SIZE = 4, 64
# Each length doubles the last, so linear memory at most doubles, and stored scores quadruple.
LENGTHS = [2048, 4096, 8192]
LINEAR_GROWTH = 2.1
KINDS = {"attention": "Attention", "causal-attention": "Causal attention"}


def engines_for(name: str, length: int) -> list[Engine]:
    operands = enumerate(["query", "key", "value"])
    feed = {key: noise(1, HEADS, length, HEAD_SIZE, seed=seed) for seed, key in operands}
    # Inductor would call the same kernel as eager mode does.
    eager = engines.pytorch("formulas.on_torch", name=name, feed=feed)[0]
    return [Engine("Plait", "plait", "formulas.on_plait", {"name": name, "feed": feed}), eager]


def added_memory(harness: Harness, engine: Engine) -> float:
    with harness.launch(engine, "attention-kernels") as process:
        start = process.start()
    return start.memory - start.idle_memory


def memory(harness: Harness) -> Result:
    """Measures a new process's peak, operands included, less the peak after its imports."""
    per_length = [harness.chosen(engines_for("attention", length)) for length in LENGTHS]
    # A first run fills the kernel cache, since the compiler's memory would hide some of the growth.
    for compared in per_length:
        added_memory(harness, compared[0])
    peaks = {
        entries[0].name: [added_memory(harness, engine) for engine in entries]
        for entries in zip(*per_length, strict=True)
    }
    rows = [[name, *(f"{peak:.0f}" for peak in row)] for name, row in peaks.items()]
    print_table(["Peak memory, MB", *(f"{length:,} tokens" for length in LENGTHS)], rows)
    growth = max(longer / shorter for shorter, longer in pairwise(peaks["Plait"]))
    figure = f"{growth:.2f}x for twice the length, and {peaks['Plait'][-1]:.0f} MB at most"
    return Result("Attention's memory", figure, f"up to {LINEAR_GROWTH}x", growth <= LINEAR_GROWTH)


def run(harness: Harness) -> list[Result]:
    benchmarks = [
        harness.run(
            f"{label}, {HEADS} heads of {LENGTHS[-1]:,} tokens", engines_for(name, LENGTHS[-1])
        )
        for name, label in KINDS.items()
        if harness.wants(name)
    ]
    print_times(benchmarks)
    results = [result for benchmark in benchmarks for result in against_fastest(benchmark, 1.2)]
    return [*results, memory(harness)] if harness.wants("attention") else results
