"""A decoder of frozen `plait.nn` layers against the same one from ONNX."""

from bench.harness.report import Result, against_own, print_times
from bench.harness.runner import Engine, Harness

# Each has its layers, its width and its context. In the small one, the cost of a call shows.
DECODERS = {"decoder-small": (4, 256, 128), "decoder-large": (8, 768, 512)}


def run(harness: Harness) -> list[Result]:
    benchmarks = []
    for layers, width, context in (sizes for key, sizes in DECODERS.items() if harness.wants(key)):
        sizes = {"layers": layers, "width": width, "context": context}
        compared = [
            Engine(name, "plait", "front_ends.decoding", {"front_end": front_end} | sizes)
            for name, front_end in (("plait.nn", "nn"), ("ONNX", "onnx"))
        ]
        benchmarks.append(harness.run(f"A decoder of {layers} layers, {width} wide", compared))
    print_times(benchmarks)
    return [against_own(benchmark, "ONNX", 1 / 1.05) for benchmark in benchmarks]
