"""Work that no product dominates: sorts and searches, and a session's call on a tiny model."""

from bench.harness.engines import ORT
from bench.harness.report import Result, against_fastest, print_times
from bench.harness.runner import Engine, Harness
from bench.harness.workloads.searches import SEARCHES
from bench.models.real_models import noise
from tests.support.graph_builder import save_graph


def searches(harness: Harness) -> list[Result]:
    def engines_for(name: str) -> list[Engine]:
        runtimes = {"Plait": "plait", "NumPy": "numpy"}
        return [
            Engine(label, x, f"searches.on_{x}", {"name": name}) for label, x in runtimes.items()
        ]

    benchmarks = [harness.run(name, engines_for(name)) for name in filter(harness.wants, SEARCHES)]
    print_times(benchmarks)
    return [result for benchmark in benchmarks for result in against_fastest(benchmark, 1)]


def session_call(harness: Harness) -> list[Result]:
    if not harness.wants("session"):
        return []
    feed = {"x": noise(1, 4)}
    path = save_graph(harness.folder / "tiny.onnx", lambda op, x: op("Relu", x), feed)
    job = {"path": str(path), "feeds": [feed] * 100}
    compared = [
        Engine("Plait", "plait", "sessions.plain_calls", job | {"module": "plait.onnx"}),
        Engine(ORT, "onnxruntime", "sessions.plain_calls", job | {"module": "onnxruntime"}),
    ]
    benchmark = harness.run("100 calls of a tiny model", compared)
    print_times([benchmark])
    return against_fastest(benchmark, 1)
