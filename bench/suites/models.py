"""Published models in float32: against the peers, on fewer threads, and with fixed shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from bench.harness import engines as contenders
from bench.harness.operations import count_operations
from bench.harness.report import (
    Result,
    against_fastest,
    against_own,
    mean_result,
    print_times,
    share_of_peak,
)
from bench.harness.runner import Contender, Race, Track
from bench.harness.workloads import cores
from bench.models import Feed, conversions
from bench.models.real_models import checkpoint, exported, images, spectrogram
from tests.support.encoders import download_minilm, padded_batch

MEAN_TARGET = 1.25
# A model that reaches this share of FMA peak has little left to gain, and counts as MEAN_TARGET.
SUFFICIENT_SHARE = 0.85


@dataclass(frozen=True)
class Case:
    label: str
    # Its name in `real_models.REPOSITORIES`.
    name: str
    feed: Callable[[], Feed]
    # What ONNX Runtime's offline optimiser calls its kind, if it is a transformer.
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


def chosen_cases(track: Track, *keys: str) -> list[Case]:
    return [CASES[key] for key in keys or CASES if track.wants(key)]


def field_for(track: Track, case: Case) -> list[Contender]:
    path, feed = case.path(), case.feed()
    tuned = contenders.tuned(track, case.name, case.path, case.family) if case.family else []
    source = str(checkpoint(case.name))
    return [
        contenders.plait(path, feed),
        contenders.onnx_runtime(path, feed),
        *(contenders.onnx_runtime(file, feed, f"{contenders.ORT}, tuned") for file in tuned),
        contenders.openvino(path, feed),
        *contenders.pytorch(
            "pytorch.inference", not case.family, name=case.name, source=source, feed=feed
        ),
    ]


def judge(case: Case, race: Race) -> tuple[list[Result], list[float]]:
    """The model's rows, and what it adds to the mean."""
    operations = count_operations(case.path(), case.feed())
    results = against_fastest(race, 1)
    counted = [median(result.ratios) for result in results]
    if results and median(race.shares(operations)) >= SUFFICIENT_SHARE:
        counted = [max(*counted, MEAN_TARGET)]
        results[0].target += f", or {SUFFICIENT_SHARE:.0%} of peak"
        results[0].is_met = True
    return [*results, share_of_peak(race, operations, case.share_target)], counted


def against_peers(track: Track) -> list[Result]:
    cases = chosen_cases(track)
    races = [track.race(x.label, field_for(track, x), probe="fma_peak") for x in cases]
    print_times(races)
    judged = list(map(judge, cases, races))
    counted = [ratio for _, ratios in judged for ratio in ratios]
    subject = f"models, with {SUFFICIENT_SHARE:.0%} of peak counted as {MEAN_TARGET}x"
    rows = [result for results, _ in judged for result in results]
    return rows + mean_result(counted, subject, MEAN_TARGET)


def threads(track: Track) -> list[Result]:
    def race(case: Case) -> Race:
        counts = {"two threads": 2, "one thread": 1}
        field = [
            contenders.plait(case.path(), case.feed(), name, threads=count)
            for name, count in counts.items()
        ]
        return track.race(f"{case.label}, two threads", field)

    races = [race(case) for case in chosen_cases(track)] if cores() > 1 else []
    print_times(races)
    return [against_own(race, "one thread", 1.8) for race in races]


def exports(track: Track) -> list[Result]:
    def race(case: Case) -> Race:
        path, feed = case.path(), case.feed()
        ahead = Contender(
            "export", "plait", "exported.inference", {"path": str(path), "feed": feed}
        )
        field = [ahead, contenders.plait(path, feed, "in process")]
        return track.race(f"{case.label}, exported", field)

    races = [race(case) for case in chosen_cases(track, "minilm-1x16", "minilm-1x128")]
    print_times(races)
    return [against_own(race, "in process", 1 / 1.05) for race in races]


def symbolic(track: Track) -> list[Result]:
    def race(case: Case) -> Race:
        feed, fixed = case.feed(), track.folder / "fixed.onnx"
        conversions.to_fixed_shapes(case.path(), fixed, feed)
        files = {"symbolic shapes": case.path(), "static shapes": fixed}
        field = [contenders.plait(path, feed, name) for name, path in files.items()]
        return track.race(f"{case.label}, symbolic shapes", field)

    races = [race(case) for case in chosen_cases(track, "minilm-1x128", "bert", "resnet50")]
    print_times(races)
    return [against_own(race, "static shapes", 1 / 1.05) for race in races]
