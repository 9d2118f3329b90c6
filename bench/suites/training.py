"""A whole training step against PyTorch's: forward, backward and the optimiser."""

from statistics import median

from bench.harness import engines as contenders
from bench.harness.report import Result, against_fastest, mean_result, print_table, print_times
from bench.harness.runner import Contender, Race, Start, Track

SMALL_MODELS = {"mlp": "MLP 784-512-512-10, batch 128", "gpt": "GPT, 4 layers of 256, batch 8x128"}
# For the first losses. Each step amplifies the rounding of the one before.
TOLERANCE = 1e-3


def field_for(name: str) -> list[Contender]:
    ours = Contender("Plait", "plait", "training.on_plait", {"name": name})
    return [ours, *contenders.pytorch("training.on_torch", name == "resnet18", name=name)]


def resnet(track: Track) -> list[Result]:
    if not track.wants("resnet18"):
        return []
    race = track.race("ResNet-18 training step, 32 of 32x32", field_for("resnet18"), TOLERANCE)
    print_times([race])
    return against_fastest(race, 1.2)


def print_costs(race: Race, cold: Start) -> None:
    def row(name: str, start: Start, memory: float) -> list[str]:
        return [name, f"{start.seconds:.2f} s", f"{memory - start.idle_memory:.0f} MB"]

    rows = [row(name, race.starts[name], turns[-1].memory) for name, turns in race.turns.items()]
    rows.append(row("Plait, empty kernel cache", cold, cold.memory))
    print_table([race.label, "Set-up and first step", "Peak memory after the imports"], rows)


def race_small(track: Track, name: str) -> Race:
    field = field_for(name)
    with track.launch(field[0]) as process:
        cold = process.start()
    # They start one at a time, since their starts are reported.
    race = track.race(SMALL_MODELS[name], field, TOLERANCE, length=3, jobs=1)
    print_costs(race, cold)
    return race


def small(track: Track) -> list[Result]:
    races = [race_small(track, name) for name in SMALL_MODELS if track.wants(name)]
    print_times(races)
    results = [result for race in races for result in against_fastest(race, None)]
    return results + mean_result([median(x.ratios) for x in results], "training steps", None)
