"""Plait as a backend of `torch.compile`, against eager mode and Inductor.

Inference is judged twice, on equal terms each time: with every backend's defaults, and with the
promise that the weights stay as they are, which is Plait's `pack_weights` and Inductor's freezing.
"""

from dataclasses import replace
from statistics import median

from bench.harness.engines import TORCH_MODES
from bench.harness.report import Result, against_fastest, mean_result, print_table, print_times
from bench.harness.runner import Contender, Race, Start, Track, Turn
from bench.models.hugging_face import IMAGE_MODELS, MODELS

from .training import TOLERANCE

INDUCTOR = "Inductor"
PACKED, FROZEN = "Plait, pack_weights", "Inductor, freezing"
MEAN_TARGET, LEAST_TARGET = 1.2, 1.0
# Of the time that compiling adds to that of tracing, as a share of Inductor's.
COMPILE_TARGET = 0.2
TRAINING_SAMPLES = {"vit": 2, "resnet50": 8}


def contender(label: str, runtime: str, work: str, **arguments: object) -> Contender:
    return Contender(label, runtime, f"backend.{work}", arguments)


def field_for(work: str, name: str, samples: int) -> list[Contender]:
    """The last one is only there to time the tracing that every backend starts with."""
    given, eager = {"name": name, "samples": samples}, TORCH_MODES["eager"]
    best = {**given, "is_channels_last": name == "resnet50"}
    field = [
        contender("Plait", "backend", work, **given, backend="plait"),
        contender(eager, "eager", work, **given, backend="none"),
    ]
    if best["is_channels_last"]:
        field.append(contender(f"{eager}, channels last", "eager", work, **best, backend="none"))
    field.append(contender(INDUCTOR, "compiled", work, **best, backend="inductor"))
    if work == "inference":
        field += [
            contender(PACKED, "backend", work, **given, backend="plait", is_frozen=True),
            contender(FROZEN, "compiled", work, **best, backend="inductor", is_frozen=True),
        ]
    return [*field, contender("aot_eager", "compiled", work, **given, backend="aot_eager")]


def with_defaults(race: Race) -> Race:
    return replace(race, contenders=[x for x in race.contenders if x.name not in (PACKED, FROZEN)])


def with_frozen_weights(race: Race) -> Race:
    """Every peer takes part, since freezing does not always make Inductor faster."""
    ours = [x for x in race.contenders if x.name == PACKED]
    peers = [x for x in race.contenders if x.runtime != "backend"]
    return replace(race, label=f"{race.label}, pack_weights", contenders=ours + peers)


def judge_speed(races: list[Race], subject: str) -> list[Result]:
    speeds = [result for race in races for result in against_fastest(race, LEAST_TARGET)]
    return [*speeds, *mean_result([median(x.ratios) for x in speeds], subject, MEAN_TARGET)]


def compile_seconds(start: Start, later_call: float) -> float:
    return start.first_call - later_call


def race_one(track: Track, work: str, name: str) -> tuple[Race, list[float]]:
    """Also the seconds to compile for `aot_eager`, Plait and Inductor, if that takes part."""
    samples = TRAINING_SAMPLES.get(name, 4) if work == "training" else 1
    size = "224x224" if name in IMAGE_MODELS else "128"
    *field, tracing = field_for(work, name, samples)
    # They start one at a time, since their starts are reported.
    label, tolerance = f"{MODELS[name].label} {samples}x{size}, {work}", TOLERANCE
    race = track.race(label, field, tolerance if work == "training" else 1e-4, jobs=1)
    if INDUCTOR not in race.turns:
        return race, []
    with track.launch(tracing) as process:
        traced = compile_seconds(process.start(), Turn(**process.ask(0)).seconds)
    compiled = [
        compile_seconds(race.starts[x], median(race.seconds(x))) for x in ("Plait", INDUCTOR)
    ]
    return race, [traced, *compiled]


def judge_compile(label: str, traced: float, ours: float, theirs: float) -> Result:
    share = (ours - traced) / (theirs - traced)
    figure, target = f"{share:.1%} of Inductor's", f"at most {COMPILE_TARGET:.0%}"
    return Result(f"{label}, compile beyond tracing", figure, target, share <= COMPILE_TARGET)


def run_work(track: Track, work: str) -> list[Result]:
    measured = [race_one(track, work, name) for name in MODELS if track.wants(name)]
    print_times([race for race, _ in measured])
    starts = {race.label: seconds for race, seconds in measured if seconds}
    if starts:
        rows = [[label, *(f"{x:.1f}" for x in seconds)] for label, seconds in starts.items()]
        print_table(["Seconds to compile, cold", "aot_eager", "Plait", INDUCTOR], rows)
    speeds = judge_speed([with_defaults(race) for race, _ in measured], f"models, {work}")
    frozen = [with_frozen_weights(race) for race, _ in measured if PACKED in race.turns]
    speeds += judge_speed(frozen, f"models, {work}, pack_weights")
    return [*speeds, *(judge_compile(label, *seconds) for label, seconds in starts.items())]


def inference(track: Track) -> list[Result]:
    return run_work(track, "inference")


def training(track: Track) -> list[Result]:
    return run_work(track, "training")
