"""One part of the benchmark for a machine with a GPU. It needs PyTorch and ONNX Runtime."""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from race import PEERS, Contender, Race, RaceError, Track
from report import Result, print_results, print_times, ratio_result
from workloads import cores
from workloads.gpu import LAUNCHES, MODELS, feed_for

ROWS, COLUMNS = 32768, 2048
# By their names among the formulas. The result is as large as the first operand.
KERNELS = {
    "rms-norm": ("Residual + RMS norm", "float32", [(ROWS, COLUMNS), (ROWS, COLUMNS), (COLUMNS,)]),
    "gelu": ("Bias + GELU", "float32", [(ROWS, COLUMNS), (COLUMNS,)]),
    "softmax": ("Scaled, masked softmax", "float32", [(ROWS, COLUMNS), (COLUMNS,)]),
}

Judged = tuple[Race, list[Result]]


def race_kernel(track: Track, name: str, device: str) -> Judged:
    label, dtype, shapes = KERNELS[name]
    size = sum(map(math.prod, [*shapes, shapes[0]])) * np.dtype(dtype).itemsize
    arguments = {"name": name, "shapes": shapes, "dtype": dtype, "device": device}
    field = [
        Contender("Plait", "plait", "gpu.plait_kernel", arguments),
        Contender(
            "a copy",
            "eager",
            "gpu.torch_copy",
            {"size": size, "device": device},
            is_comparable=False,
        ),
    ]
    race = track.race(f"{label}, {LAUNCHES} times", field)
    rate = size * LAUNCHES / median(race.seconds("a copy")) / 1e9
    return race, [ratio_result(label, race.ratios("a copy"), f"a copy, at {rate:.0f} GB/s", 0.85)]


def race_model(track: Track, name: str, batch: int, folder: Path, device: str) -> Judged:
    """The contenders start one after another, with empty caches, since their starts are timed."""
    feed = feed_for(name, batch, "float16")
    path = str(folder / f"{name}-float16.onnx")
    field = [
        Contender(
            "Plait", "plait", "gpu.plait_model", {"path": path, "feed": feed, "device": device}
        )
    ]
    for label, runtime in [("eager", "eager"), ("torch.compile", "compiled")]:
        arguments = {
            "name": name,
            "feed": feed,
            "device": device,
            "is_compiled": runtime != "eager",
        }
        field.append(Contender(label, runtime, "gpu.torch_model", arguments))
    work = f"{MODELS[name]}, batch {batch}"
    race = track.race(work, field, tolerance=1e-2, jobs=1)
    ours = race.starts["Plait"].seconds
    theirs = race.starts["torch.compile"].seconds - race.starts["eager"].seconds
    return race, [
        ratio_result(work, race.ratios("torch.compile"), "torch.compile", 1),
        Result(
            f"{work}: load and first result",
            f"{ours:.1f} s",
            f"a tenth of {theirs:.1f} s",
            ours * 10 <= theirs,
        ),
    ]


def race_threads(track: Track, name: str, folder: Path) -> Judged:
    def contender(label: str, runtime: str, threads: int) -> Contender:
        path, feeds = str(folder / f"{name}-float32.onnx"), [feed_for(name, 1, "float32")]
        arguments = {
            "runtime": runtime,
            "path": path,
            "feeds": feeds,
            "settings": {"threads": threads},
        }
        return Contender(f"{label} on {threads}", runtime, "sessions.inference", arguments)

    counts = sorted({cores(), *(2**power for power in range(cores().bit_length()))}, reverse=True)
    field = [contender("Plait", "plait", threads) for threads in counts]
    race = track.race(
        f"{MODELS[name]} on the CPU", [*field, contender("ONNX Runtime", "onnxruntime", cores())]
    )
    work = f"{MODELS[name]} on {cores()} threads"
    return race, [
        ratio_result(work, race.ratios(x.name), x.name, None) for x in race.contenders[1:]
    ]


def races_of(part: str, folder: Path, device: str) -> Iterator[Callable[[Track], Judged]]:
    if part == "kernels":
        yield from (partial(race_kernel, name=name, device=device) for name in KERNELS)
    elif part == "threads":
        yield from (partial(race_threads, name=name, folder=folder) for name in MODELS)
    else:
        yield from (
            partial(race_model, name=name, batch=batch, folder=folder, device=device)
            for batch in (1, 32)
            for name in MODELS
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["kernels", "models", "threads"])
    parser.add_argument("folder", type=Path, help="what gpu_models.py has exported and filled")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    os.environ.setdefault("TORCH_PYTHON", sys.executable)
    failures = 0
    for run in races_of(options.part, options.folder, options.device):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ |= {
                name: f"{scratch}/{name}"
                for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
            }
            try:
                race, results = run(
                    Track(Path(scratch), Path(scratch), 5, 0.15, [], PEERS, cores())
                )
            except RaceError as error:
                print(f"FAILED: {error}\n", flush=True)
                failures += 1
                continue
        print_times([race])
        print_results(results)
    return failures


if __name__ == "__main__":
    sys.exit(main())
