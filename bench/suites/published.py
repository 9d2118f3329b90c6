"""Every model that the tests check, against ONNX Runtime: the speed, and the start."""

from bench.harness import engines as contenders
from bench.harness.report import Result, against_fastest, print_times
from bench.harness.runner import Track
from bench.models.real_models import MODELS, TOLERANCES

from . import startup


def run(track: Track) -> list[Result]:
    races, openings = [], {}
    for name in filter(track.wants, MODELS):
        model = MODELS[name]
        path, feeds = model.path(), model.feeds()
        for size, feed in feeds.items():
            peer = contenders.on_file(contenders.ORT, "onnxruntime", path, [feed])
            field = [contenders.plait(path, feed), peer]
            races.append(track.race(f"{name}, {size}", field, TOLERANCES[model.precision]))
        openings[name] = startup.measure(track, name, path, next(iter(feeds.values())))
    print_times(races)
    startup.print_openings(openings)
    return [result for race in races for result in against_fastest(race, None)]
