"""GPT-2, one token at a time, around 512 tokens of context."""

from pathlib import Path
from typing import Any

import numpy as np

from bench.harness import engines
from bench.harness.engines import ORT
from bench.harness.operations import weight_bytes
from bench.harness.report import Result, against_fastest, print_times, share_result
from bench.harness.runner import Benchmark, Engine, Harness
from bench.models.real_models import attention_cache, checkpoint, gpt2

CONTEXT = 512
# A pass decodes this many tokens, and is centred on CONTEXT.
TOKENS = 32
# Turns are longer than elsewhere, to take in most of a pass.
TURN_LENGTH = 2


def prompt() -> dict[str, Any]:
    return {
        "past": attention_cache("gpt2", "past", 1, CONTEXT - TOKENS // 2),
        "tokens": np.random.default_rng(0).integers(1, 30000, TOKENS).tolist(),
    }


def decoder(name: str, runtime: str, path: Path, **settings: Any) -> Engine:
    arguments = {"runtime": runtime, "path": str(path), "settings": settings}
    return Engine(name, runtime, "decoding.from_file", arguments | prompt())


def onnx_runtimes(path: Path, name: str = ORT) -> list[Engine]:
    return [
        decoder(name, "onnxruntime", path),
        decoder(f"{name}, bound", "onnxruntime", path, is_bound=True),
    ]


def time_decoders(harness: Harness, label: str, compared: list[Engine]) -> Benchmark:
    return harness.run(label, compared, probe="read_bandwidth", length=TURN_LENGTH)


def share_of_bandwidth(benchmark: Benchmark, path: Path, target: float | None) -> Result:
    cache = sum(x.nbytes for x in attention_cache("gpt2", "past", 1, CONTEXT).values())
    return share_result(benchmark, weight_bytes(path) + cache, "read bandwidth", "GB/s", target)


def run(harness: Harness) -> list[Result]:
    if not harness.wants("gpt2"):
        return []
    tuned = engines.tuned(harness, "gpt2", gpt2, "gpt2")
    source = str(checkpoint("gpt2"))
    compared = [
        decoder("Plait", "plait", gpt2()),
        *onnx_runtimes(gpt2()),
        *(decoder(f"{ORT}, tuned", "onnxruntime", path) for path in tuned),
        decoder("OpenVINO", "openvino", gpt2()),
        *engines.pytorch("pytorch.decoding", name="gpt2", source=source, **prompt()),
    ]
    benchmark = time_decoders(harness, f"GPT-2 decoding at {CONTEXT} tokens", compared)
    print_times([benchmark])
    return [*against_fastest(benchmark, 1.1), share_of_bandwidth(benchmark, gpt2(), 0.9)]
