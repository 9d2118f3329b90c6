"""Quantised models, against ONNX Runtime on the same file and against Plait's own float32."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.harness import engines
from bench.harness.engines import ORT
from bench.harness.report import Result, against_fastest, against_own, print_times
from bench.harness.runner import Benchmark, Harness
from bench.models import Feed, conversions
from bench.models.real_models import MODELS, TOLERANCES, converted, gpt2, noise
from bench.models.zoo import ZOO

from . import decoding, wide
from .models import CASES

EXACT, DEFAULT = f"{ORT}, exact", f"{ORT}, default"
# With 4-bit weights ONNX Runtime is exact by default, and this mode trades that for speed.
ROUNDED = f"{ORT}, accuracy level 4"
FLOAT32 = "Plait in float32"
INT8_MODELS = {
    "minilm-int8": "MiniLM 1x128, dynamic int8",
    "resnet50-qdq": "ResNet-50, QDQ int8",
    "mobilenetv3-qdq": "MobileNetV3, QDQ int8",
    "detector-qdq": "A detector, QDQ int8",
}


def int8_files(name: str) -> tuple[Path, Path, Feed]:
    """Returns the quantised file, its original and a feed."""
    if model := MODELS.get(name):
        assert model.original
        return model.path(), model.original(), next(iter(model.feeds().values()))
    key = name.removesuffix("-qdq")
    feeds = [{"input": noise(*ZOO[key].shape, seed=seed)} for seed in range(1, 5)]
    original = partial(wide.path_of, key)
    path = converted(name, original, partial(conversions.to_qdq, calibration=feeds))
    return path, original(), ZOO[key].feed()


def time_int8(harness: Harness, name: str) -> Benchmark:
    path, original, feed = int8_files(name)
    others = [
        engines.onnx_runtime(path, feed, DEFAULT, is_exact=False),
        engines.plait(original, feed, FLOAT32),
    ]
    compared = [engines.plait(path, feed), engines.onnx_runtime(path, feed, EXACT)]
    compared += [replace(other, is_comparable=False) for other in others]
    return harness.run(INT8_MODELS[name], compared, TOLERANCES["int8"])


def time_int4(harness: Harness) -> Benchmark:
    path = MODELS["gpt2-int4"].path
    rounded = converted("gpt2-int4-rounded", path, conversions.to_rounded_activations)
    others = [
        decoding.decoder(ROUNDED, "onnxruntime", rounded),
        decoding.decoder(FLOAT32, "plait", gpt2()),
    ]
    compared = [decoding.decoder("Plait", "plait", path()), *decoding.onnx_runtimes(path(), EXACT)]
    compared += [replace(other, is_comparable=False) for other in others]
    return decoding.time_decoders(harness, "GPT-2 decoding, 4-bit", compared)


def time_bfloat16(harness: Harness) -> Benchmark:
    case = CASES["bert"]
    rounding = engines.plait(case.path(), case.feed(), allow_bfloat16=True)
    exact = engines.plait(case.path(), case.feed(), FLOAT32)
    return harness.run(f"{case.label}, allow_bfloat16", [rounding, exact], TOLERANCES["int8"])


def judge(benchmark: Benchmark) -> list[Result]:
    inexact = [
        against_own(benchmark, name, None) for name in (DEFAULT, ROUNDED) if name in benchmark.turns
    ]
    return [*against_fastest(benchmark, 1.1), *inexact, against_own(benchmark, FLOAT32, 1.2)]


def run(harness: Harness) -> list[Result]:
    benchmarks = [time_int8(harness, name) for name in INT8_MODELS if harness.wants(name)]
    shares = []
    if harness.wants("gpt2-int4"):
        benchmarks.append(time_int4(harness))
        shares.append(decoding.share_of_bandwidth(benchmarks[-1], MODELS["gpt2-int4"].path(), None))
    results = [result for benchmark in benchmarks for result in judge(benchmark)]
    if harness.wants("bert-bfloat16"):
        benchmarks.append(time_bfloat16(harness))
        results.append(against_own(benchmarks[-1], FLOAT32, None))
    print_times(benchmarks)
    return results + shares
