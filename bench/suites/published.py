"""Every model that the tests check, against ONNX Runtime: the speed, and the start."""

from bench.harness import engines
from bench.harness.report import Result, against_fastest, print_times
from bench.harness.runner import Harness
from bench.models.real_models import MODELS, TOLERANCES

from . import startup


def run(harness: Harness) -> list[Result]:
    benchmarks, openings = [], {}
    for name in filter(harness.wants, MODELS):
        model = MODELS[name]
        path, feeds = model.path(), model.feeds()
        for size, feed in feeds.items():
            peer = engines.on_file(engines.ORT, "onnxruntime", path, [feed])
            compared = [engines.plait(path, feed), peer]
            benchmarks.append(harness.run(f"{name}, {size}", compared, TOLERANCES[model.precision]))
        openings[name] = startup.measure(harness, name, path, next(iter(feeds.values())))
    print_times(benchmarks)
    startup.print_openings(openings)
    return [result for benchmark in benchmarks for result in against_fastest(benchmark, None)]
