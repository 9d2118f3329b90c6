"""Runs one suite of the benchmarks for a machine with a GPU. It needs PyTorch and ONNX Runtime."""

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

from bench.harness.report import Result, print_results, print_times, ratio_result
from bench.harness.runner import PEERS, Benchmark, BenchmarkError, Engine, Harness
from bench.harness.workloads import cores
from bench.harness.workloads.gpu import (
    GEMV_BITS,
    LAUNCHES,
    MODELS,
    decoder_past,
    feed_for,
    token_states,
)

ROWS, COLUMNS = 32768, 2048
# By their names among the formulas. The result is as large as the first operand.
KERNELS = {
    "rms-norm": ("Residual + RMS norm", "float32", [(ROWS, COLUMNS), (ROWS, COLUMNS), (COLUMNS,)]),
    "gelu": ("Bias + GELU", "float32", [(ROWS, COLUMNS), (COLUMNS,)]),
    "softmax": ("Scaled, masked softmax", "float32", [(ROWS, COLUMNS), (COLUMNS,)]),
}

Judged = tuple[Benchmark, list[Result]]


def time_against_a_copy(
    harness: Harness, label: str, ours: Engine, size: int, launches: int, target: float | None
) -> Judged:
    """Compares bytes a second, where a step of `ours` moves `size` bytes `launches` times."""
    arguments = {"size": size, "device": ours.arguments["device"]}
    copy = Engine("a copy", "eager", "gpu.torch_copy", arguments, is_comparable=False)
    benchmark = harness.run(f"{label}, {launches} times" if launches > 1 else label, [ours, copy])
    rate = size * LAUNCHES / median(benchmark.seconds("a copy")) / 1e9
    shares = [ratio * launches / LAUNCHES for ratio in benchmark.ratios("a copy")]
    return benchmark, [ratio_result(label, shares, f"a copy, at {rate:.0f} GB/s", target)]


def time_kernel(harness: Harness, name: str, device: str) -> Judged:
    label, dtype, shapes = KERNELS[name]
    size = sum(map(math.prod, [*shapes, shapes[0]])) * np.dtype(dtype).itemsize
    arguments = {"name": name, "shapes": shapes, "dtype": dtype, "device": device}
    ours = Engine("Plait", "plait", "gpu.plait_kernel", arguments)
    return time_against_a_copy(harness, label, ours, size, LAUNCHES, 0.85)


def time_gemv(harness: Harness, bits: int, folder: Path, device: str) -> Judged:
    path = folder / f"gemv-{bits}.onnx"
    arguments = {"path": str(path), "feed": token_states(), "device": device, "launches": LAUNCHES}
    ours = Engine("Plait", "plait", "gpu.plait_model", arguments)
    size = path.with_suffix(".data").stat().st_size
    return time_against_a_copy(harness, f"GEMVs with {bits}-bit weights", ours, size, LAUNCHES, 0.7)


def time_decoder(harness: Harness, folder: Path, device: str) -> Judged:
    path = folder / "decoder.onnx"
    ours = Engine("Plait", "plait", "gpu.plait_decoder", {"path": str(path), "device": device})
    size = path.with_suffix(".data").stat().st_size + sum(x.nbytes for x in decoder_past().values())
    return time_against_a_copy(harness, "Decoding a token with 4-bit weights", ours, size, 1, None)


def time_model(harness: Harness, name: str, batch: int, folder: Path, device: str) -> Judged:
    """The engines start one after another, with empty caches, since their starts are timed."""
    feed = feed_for(name, batch, "float16")
    path = str(folder / f"{name}-float16.onnx")
    compared = [
        Engine("Plait", "plait", "gpu.plait_model", {"path": path, "feed": feed, "device": device})
    ]
    for label, runtime in [("eager", "eager"), ("torch.compile", "compiled")]:
        arguments = {
            "name": name,
            "feed": feed,
            "device": device,
            "is_compiled": runtime != "eager",
        }
        compared.append(Engine(label, runtime, "gpu.torch_model", arguments))
    work = f"{MODELS[name]}, batch {batch}"
    benchmark = harness.run(work, compared, tolerance=1e-2, jobs=1)
    ours = benchmark.starts["Plait"].seconds
    theirs = benchmark.starts["torch.compile"].seconds - benchmark.starts["eager"].seconds
    return benchmark, [
        ratio_result(work, benchmark.ratios("torch.compile"), "torch.compile", 1),
        Result(
            f"{work}: load and first result",
            f"{ours:.1f} s",
            f"a tenth of {theirs:.1f} s",
            ours * 10 <= theirs,
        ),
    ]


def time_threads(harness: Harness, name: str, folder: Path) -> Judged:
    def engine(label: str, runtime: str, threads: int) -> Engine:
        path, feeds = str(folder / f"{name}-float32.onnx"), [feed_for(name, 1, "float32")]
        arguments = {
            "runtime": runtime,
            "path": path,
            "feeds": feeds,
            "settings": {"threads": threads},
        }
        return Engine(f"{label} on {threads}", runtime, "sessions.inference", arguments)

    counts = sorted({cores(), *(2**power for power in range(cores().bit_length()))}, reverse=True)
    compared = [engine("Plait", "plait", threads) for threads in counts]
    benchmark = harness.run(
        f"{MODELS[name]} on the CPU", [*compared, engine("ONNX Runtime", "onnxruntime", cores())]
    )
    work = f"{MODELS[name]} on {cores()} threads"
    return benchmark, [
        ratio_result(work, benchmark.ratios(x.name), x.name, None) for x in benchmark.engines[1:]
    ]


def benchmarks_of(suite: str, folder: Path, device: str) -> Iterator[Callable[[Harness], Judged]]:
    if suite == "kernels":
        yield from (partial(time_kernel, name=name, device=device) for name in KERNELS)
    elif suite == "decoding":
        yield from (partial(time_gemv, bits=x, folder=folder, device=device) for x in GEMV_BITS)
        yield partial(time_decoder, folder=folder, device=device)
    elif suite == "threads":
        yield from (partial(time_threads, name=name, folder=folder) for name in MODELS)
    else:
        yield from (
            partial(time_model, name=name, batch=batch, folder=folder, device=device)
            for batch in (1, 32)
            for name in MODELS
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["kernels", "decoding", "models", "threads"])
    parser.add_argument("folder", type=Path, help="the models, exported and filled")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    os.environ.setdefault("TORCH_PYTHON", sys.executable)
    failures = 0
    for run in benchmarks_of(options.suite, options.folder, options.device):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ |= {
                name: f"{scratch}/{name}"
                for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
            }
            try:
                benchmark, results = run(
                    Harness(Path(scratch), Path(scratch), 5, 0.15, [], PEERS, cores())
                )
            except BenchmarkError as error:
                print(f"FAILED: {error}\n", flush=True)
                failures += 1
                continue
        print_times([benchmark])
        print_results(results)
    return failures


if __name__ == "__main__":
    sys.exit(main())
