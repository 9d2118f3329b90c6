"""Quantised models, against ONNX Runtime on the same file and against Plait's own float32."""

from dataclasses import replace

from bench.harness import engines as contenders
from bench.harness.engines import ORT
from bench.harness.report import Result, against_fastest, against_own, print_times
from bench.harness.runner import Race, Track
from bench.models import conversions
from bench.models.real_models import MODELS, TOLERANCES, converted, gpt2

from . import decoding

EXACT, DEFAULT = f"{ORT}, exact", f"{ORT}, default"
# With 4-bit weights its default is exact, and this is the mode that trades that for speed.
ROUNDED = f"{ORT}, accuracy level 4"
FLOAT32 = "Plait in float32"
INT8_MODELS = {"minilm-int8": "MiniLM 1x128, dynamic int8", "resnet50-qdq": "ResNet-50, QDQ int8"}


def race_int8(track: Track, name: str) -> Race:
    model = MODELS[name]
    assert model.original
    path, feed = model.path(), next(iter(model.feeds().values()))
    others = [
        contenders.onnx_runtime(path, feed, DEFAULT, is_exact=False),
        contenders.plait(model.original(), feed, FLOAT32),
    ]
    field = [contenders.plait(path, feed), contenders.onnx_runtime(path, feed, EXACT)]
    field += [replace(other, is_comparable=False) for other in others]
    return track.race(INT8_MODELS[name], field, TOLERANCES["int8"])


def race_int4(track: Track) -> Race:
    path = MODELS["gpt2-int4"].path
    rounded = converted("gpt2-int4-rounded", path, conversions.to_rounded_activations)
    others = [
        decoding.decoder(ROUNDED, "onnxruntime", rounded),
        decoding.decoder(FLOAT32, "plait", gpt2()),
    ]
    field = [decoding.decoder("Plait", "plait", path()), *decoding.onnx_runtimes(path(), EXACT)]
    field += [replace(other, is_comparable=False) for other in others]
    return decoding.race_decoders(track, "GPT-2 decoding, 4-bit", field)


def judge(race: Race) -> list[Result]:
    inexact = [against_own(race, name, None) for name in (DEFAULT, ROUNDED) if name in race.turns]
    return [*against_fastest(race, 1.1), *inexact, against_own(race, FLOAT32, 1)]


def run(track: Track) -> list[Result]:
    races = [race_int8(track, name) for name in INT8_MODELS if track.wants(name)]
    shares = []
    if track.wants("gpt2-int4"):
        races.append(race_int4(track))
        shares.append(decoding.share_of_bandwidth(races[-1], MODELS["gpt2-int4"].path(), None))
    print_times(races)
    return [result for race in races for result in judge(race)] + shares
