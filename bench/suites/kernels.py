"""Four small computations that fusion turns into one pass over memory."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import numpy as np

from bench.harness import engines
from bench.harness.report import Result, against_fastest, mean_result, print_times
from bench.harness.runner import Benchmark, Engine, Harness
from bench.harness.workloads.formulas import EPSILON, SCALE
from bench.models import Feed
from bench.models.real_models import noise
from tests.support.graph_builder import GraphBuilder, save_graph


def rms_norm(op: GraphBuilder, x: str, residual: str, weight: str) -> str:
    # The norm is spelled as exporters do, which is the form that both runtimes recognise.
    total = op("Add", x, residual)
    size = op("Sqrt", op("Add", op("ReduceMean", op("Pow", total, 2.0), [-1]), EPSILON))
    return op("Mul", op("Div", total, size), weight)


def gelu(op: GraphBuilder, x: str, bias: str) -> str:
    return op("Gelu", op("Add", x, bias))


def softmax(op: GraphBuilder, x: str, mask: str) -> str:
    return op("Softmax", op("Add", op("Mul", x, SCALE), mask))


def l1_sums(op: GraphBuilder, a: str, b: str) -> str:
    return op("ReduceL1", op("Sub", op("Unsqueeze", a, [1]), b), [-1], keepdims=0)


class Kernel(NamedTuple):
    label: str
    graph: Callable[..., str]
    shapes: dict[str, tuple[int, ...]]

    def feed(self) -> Feed:
        feed = {name: noise(*shape, seed=n) for n, (name, shape) in enumerate(self.shapes.items())}
        if "mask" in feed:
            feed["mask"] = np.triu(np.full_like(feed["mask"], -1e9), 1)
        return feed


KERNELS = {
    "rms-norm": Kernel(
        "Residual + RMS norm 2048x768",
        rms_norm,
        {"x": (2048, 768), "residual": (2048, 768), "weight": (768,)},
    ),
    "gelu": Kernel("Bias + GELU 512x3072", gelu, {"x": (512, 3072), "bias": (3072,)}),
    "softmax": Kernel(
        "Scaled, masked softmax 12x512x512", softmax, {"x": (12, 512, 512), "mask": (512, 512)}
    ),
    "l1": Kernel("L1 kernel sums 512x512x64", l1_sums, {"a": (512, 64), "b": (512, 64)}),
}


def time_kernel(harness: Harness, name: str) -> Benchmark:
    kernel = KERNELS[name]
    feed = kernel.feed()
    path = save_graph(harness.folder / "kernel.onnx", kernel.graph, feed)
    compared = [
        Engine("Plait", "plait", "formulas.on_plait", {"name": name, "feed": feed}),
        engines.onnx_runtime(path, feed),
        engines.openvino(path, feed),
        Engine("JAX", "jax", "formulas.on_jax", {"name": name, "feed": feed}),
        *engines.pytorch("formulas.on_torch", name=name, feed=feed),
    ]
    return harness.run(kernel.label, compared, length=0.5)


def run(harness: Harness) -> list[Result]:
    benchmarks = [time_kernel(harness, name) for name in KERNELS if harness.wants(name)]
    print_times(benchmarks)
    results = [result for benchmark in benchmarks for result in against_fastest(benchmark, 1)]
    return results + mean_result([median(x.ratios) for x in results], "fused kernels", 1.3)
