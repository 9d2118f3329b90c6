"""Published models in float32: against the peers, on fewer threads, and with fixed shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from bench.harness import engines
from bench.harness.operations import count_operations
from bench.harness.report import (
    Result,
    against_fastest,
    against_own,
    mean_result,
    print_times,
    share_of_peak,
)
from bench.harness.runner import Benchmark, Engine, Harness
from bench.harness.workloads import cores
from bench.models import Feed, conversions
from bench.models.real_models import checkpoint, exported, images, spectrogram
from tests.support.encoders import download_minilm, padded_batch

MEAN_TARGET = 1.25


@dataclass(frozen=True)
class Case:
    label: str
    # The model's key in `bench.models.REPOSITORIES`.
    name: str
    feed: Callable[[], Feed]
    # For a transformer, the name that ONNX Runtime's offline optimiser has for its family.
    family: str | None = None
    share_target: float | None = None

    def path(self) -> Path:
        return download_minilm() if self.name == "minilm" else exported(self.name)


CASES = {
    **{
        f"minilm-{b}x{n}": Case(f"MiniLM {b}x{n}", "minilm", partial(padded_batch, b, n), "bert")
        for b, n in [(1, 16), (1, 128), (8, 256)]
    },
    "bert": Case("BERT-base 1x128", "bert", partial(padded_batch, 1, 128), "bert", 0.8),
    "vit": Case("ViT-base", "vit", partial(images, 1, 224, 224), "vit"),
    "whisper": Case("Whisper-tiny encoder", "whisper-mel", partial(spectrogram, 1), "bart"),
    "resnet50": Case("ResNet-50", "resnet50", partial(images, 1, 224, 224)),
    "mobilenet": Case("MobileNetV2", "mobilenet", partial(images, 1, 224, 224)),
}


def chosen_cases(harness: Harness, *keys: str) -> list[Case]:
    return [CASES[key] for key in keys or CASES if harness.wants(key)]


def engines_for(harness: Harness, case: Case) -> list[Engine]:
    path, feed = case.path(), case.feed()
    tuned = engines.tuned(harness, case.name, case.path, case.family) if case.family else []
    source = str(checkpoint(case.name))
    return [
        engines.plait(path, feed),
        engines.onnx_runtime(path, feed),
        *(engines.onnx_runtime(file, feed, f"{engines.ORT}, tuned") for file in tuned),
        engines.openvino(path, feed),
        *engines.pytorch(
            "pytorch.inference", not case.family, name=case.name, source=source, feed=feed
        ),
    ]


def judge(case: Case, benchmark: Benchmark) -> list[Result]:
    operations = count_operations(case.path(), case.feed())
    return [*against_fastest(benchmark, 1), share_of_peak(benchmark, operations, case.share_target)]


def against_peers(harness: Harness) -> list[Result]:
    cases = chosen_cases(harness)
    benchmarks = [harness.run(x.label, engines_for(harness, x), probe="fma_peak") for x in cases]
    print_times(benchmarks)
    rows = [result for results in map(judge, cases, benchmarks) for result in results]
    return rows + mean_result([median(x.ratios) for x in rows if x.ratios], "models", MEAN_TARGET)


def threads(harness: Harness) -> list[Result]:
    def measure(case: Case) -> Benchmark:
        counts = {"two threads": 2, "one thread": 1}
        compared = [
            engines.plait(case.path(), case.feed(), name, threads=count)
            for name, count in counts.items()
        ]
        return harness.run(f"{case.label}, two threads", compared)

    benchmarks = [measure(case) for case in chosen_cases(harness)] if cores() > 1 else []
    print_times(benchmarks)
    return [against_own(benchmark, "one thread", 1.8) for benchmark in benchmarks]


def exports(harness: Harness) -> list[Result]:
    def measure(case: Case) -> Benchmark:
        path, feed = case.path(), case.feed()
        ahead = Engine("export", "plait", "exported.inference", {"path": str(path), "feed": feed})
        compared = [ahead, engines.plait(path, feed, "in process")]
        return harness.run(f"{case.label}, exported", compared)

    benchmarks = [measure(case) for case in chosen_cases(harness, "minilm-1x16", "minilm-1x128")]
    print_times(benchmarks)
    return [against_own(benchmark, "in process", 1 / 1.05) for benchmark in benchmarks]


def symbolic(harness: Harness) -> list[Result]:
    def measure(case: Case) -> Benchmark:
        feed, fixed = case.feed(), harness.folder / "fixed.onnx"
        conversions.to_fixed_shapes(case.path(), fixed, feed)
        files = {"symbolic shapes": case.path(), "static shapes": fixed}
        compared = [engines.plait(path, feed, name) for name, path in files.items()]
        return harness.run(f"{case.label}, symbolic shapes", compared)

    benchmarks = [
        measure(case) for case in chosen_cases(harness, "minilm-1x128", "bert", "resnet50")
    ]
    print_times(benchmarks)
    return [against_own(benchmark, "static shapes", 1 / 1.05) for benchmark in benchmarks]
