"""Plait as a backend of `torch.compile`, against eager mode and Inductor.

Inference is judged twice, on equal terms each time: with every backend's defaults, and with the
promise that the weights stay as they are, which is Plait's `pack_weights` and Inductor's freezing.
"""

from dataclasses import replace
from statistics import median

from bench.harness.engines import TORCH_MODES
from bench.harness.report import Result, against_fastest, mean_result, print_table, print_times
from bench.harness.runner import Benchmark, Engine, Harness, Start, Turn
from bench.models.hugging_face import IMAGE_MODELS, MODELS

from .training import TOLERANCE

INDUCTOR = "Inductor"
PACKED, FROZEN = "Plait, pack_weights", "Inductor, freezing"
MEAN_TARGETS, LEAST_TARGET = {"inference": 1.4, "training": 1.3}, 1.0
# Plait's compile may add at most this share of the time that Inductor's adds to tracing.
COMPILE_TARGET = 0.2
TRAINING_SAMPLES = {"vit": 2, "resnet50": 8}


def engine(label: str, runtime: str, work: str, **arguments: object) -> Engine:
    return Engine(label, runtime, f"backend.{work}", arguments)


def engines_for(work: str, name: str, samples: int) -> list[Engine]:
    """The last engine is only there to time the tracing that every backend starts with."""
    given, eager = {"name": name, "samples": samples}, TORCH_MODES["eager"]
    best = {**given, "is_channels_last": name == "resnet50"}
    compared = [
        engine("Plait", "backend", work, **given, backend="plait"),
        engine(eager, "eager", work, **given, backend="none"),
    ]
    if best["is_channels_last"]:
        compared.append(engine(f"{eager}, channels last", "eager", work, **best, backend="none"))
    compared.append(engine(INDUCTOR, "compiled", work, **best, backend="inductor"))
    if work == "inference":
        compared += [
            engine(PACKED, "backend", work, **given, backend="plait", is_frozen=True),
            engine(FROZEN, "compiled", work, **best, backend="inductor", is_frozen=True),
        ]
    return [*compared, engine("aot_eager", "compiled", work, **given, backend="aot_eager")]


def with_defaults(benchmark: Benchmark) -> Benchmark:
    return replace(
        benchmark, engines=[x for x in benchmark.engines if x.name not in (PACKED, FROZEN)]
    )


def with_frozen_weights(benchmark: Benchmark) -> Benchmark:
    """Every peer takes part, since freezing does not always make Inductor faster."""
    ours = [x for x in benchmark.engines if x.name == PACKED]
    peers = [x for x in benchmark.engines if x.runtime != "backend"]
    return replace(benchmark, label=f"{benchmark.label}, pack_weights", engines=ours + peers)


def judge_speed(benchmarks: list[Benchmark], subject: str, target: float) -> list[Result]:
    speeds = [
        result for benchmark in benchmarks for result in against_fastest(benchmark, LEAST_TARGET)
    ]
    return [*speeds, *mean_result([median(x.ratios) for x in speeds], subject, target)]


def compile_seconds(start: Start, later_call: float) -> float:
    return start.first_call - later_call


def time_one(harness: Harness, work: str, name: str) -> tuple[Benchmark, list[float]]:
    """Also returns the compile seconds of `aot_eager`, Plait and Inductor, if that takes part."""
    samples = TRAINING_SAMPLES.get(name, 4) if work == "training" else 1
    size = "224x224" if name in IMAGE_MODELS else "128"
    *compared, tracing = engines_for(work, name, samples)
    # The engines start one at a time, since their starts are reported.
    label, tolerance = f"{MODELS[name].label} {samples}x{size}, {work}", TOLERANCE
    benchmark = harness.run(label, compared, tolerance if work == "training" else 1e-4, jobs=1)
    if INDUCTOR not in benchmark.turns:
        return benchmark, []
    with harness.launch(tracing) as process:
        traced = compile_seconds(process.start(), Turn(**process.ask(0)).seconds)
    compiled = [
        compile_seconds(benchmark.starts[x], median(benchmark.seconds(x)))
        for x in ("Plait", INDUCTOR)
    ]
    return benchmark, [traced, *compiled]


def judge_compile(label: str, traced: float, ours: float, theirs: float) -> Result:
    share = (ours - traced) / (theirs - traced)
    figure, target = f"{share:.1%} of Inductor's", f"at most {COMPILE_TARGET:.0%}"
    return Result(f"{label}, compile beyond tracing", figure, target, share <= COMPILE_TARGET)


def run_work(harness: Harness, work: str) -> list[Result]:
    measured = [time_one(harness, work, name) for name in MODELS if harness.wants(name)]
    print_times([benchmark for benchmark, _ in measured])
    starts = {benchmark.label: seconds for benchmark, seconds in measured if seconds}
    if starts:
        rows = [[label, *(f"{x:.1f}" for x in seconds)] for label, seconds in starts.items()]
        print_table(["Seconds to compile, cold", "aot_eager", "Plait", INDUCTOR], rows)
    speeds = judge_speed(
        [with_defaults(benchmark) for benchmark, _ in measured],
        f"models, {work}",
        MEAN_TARGETS[work],
    )
    frozen = [
        with_frozen_weights(benchmark) for benchmark, _ in measured if PACKED in benchmark.turns
    ]
    speeds += judge_speed(frozen, f"models, {work}, pack_weights", MEAN_TARGETS[work])
    return [*speeds, *(judge_compile(label, *seconds) for label, seconds in starts.items())]


def inference(harness: Harness) -> list[Result]:
    return run_work(harness, "inference")


def training(harness: Harness) -> list[Result]:
    return run_work(harness, "training")
