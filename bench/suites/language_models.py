"""Quantised language models against llama.cpp, on the same GGUF files."""

import tempfile
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download

from bench.harness.report import Result, against_fastest, mean_result, print_times, spread
from bench.harness.runner import Engine, Harness
from bench.models import FOLDER
from plait import lm
from tests.support import ROOT, language_models

SMOLLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
QWEN3 = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "rope_theta": 1e6,
}
EXPERTS = {"num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 512}
# The settings of the models with seeded weights.
RANDOM = {
    "qwen3": QWEN3,
    "experts": QWEN3
    | EXPERTS
    | {"model_type": "qwen3_moe", "num_hidden_layers": 8, "vocab_size": 49152},
}
FORMATS = ["Q4_0", "Q4_K_M", "Q8_0"]
# Each kind of work has its title, its prompt's length, its number of texts, and its target.
WORK = {
    "prompt": ("a prompt of 512", 512, None, 1.7),
    "decode": ("decoding", 16, 1, 1.15),
    "batch": ("eight texts at once", 16, 8, 1.8),
    "long": ("decoding after 4,096", 4096, 1, 1.2),
}
KEYS = [f"{model}-{kind.lower()}" for model in ("smollm360", *RANDOM) for kind in FORMATS]


@cache
def smollm_folder() -> Path:
    return Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"]))


@cache
def real_text() -> list[int]:
    pages = (ROOT / page for page in ("LICENSE", "docs/training.md"))
    words = " ".join(word for page in pages for word in page.read_text().split())
    return lm.load_tokenizer(smollm_folder()).encode(words)


def gguf_file(harness: Harness, model: str, kind: str) -> str:
    floats, path = (FOLDER / f"{model}-{name}.gguf" for name in ("BF16", kind))
    if not floats.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as name:
            folder = smollm_folder()
            if model in RANDOM:
                folder = language_models.write_random_decoder(Path(name), **RANDOM[model])
            language_models.convert(folder, Path(name, "model.gguf"), "BF16").rename(floats)
    if not path.exists():
        job = {"source": str(floats), "path": str(path), "kind": kind}
        with harness.launch(Engine("llama.cpp", "llama_cpp", "language_models.quantize", job)) as x:
            x.start()
    return str(path)


def engines_for(factory: str, **arguments: Any) -> list[Engine]:
    factory = f"language_models.{factory}"
    return [
        Engine("Plait", "plait", factory, arguments),
        Engine("llama.cpp", "llama_cpp", factory, arguments | {"flash_attention": True}),
        Engine("llama.cpp, plain", "llama_cpp", factory, arguments | {"flash_attention": False}),
    ]


def time_work(harness: Harness, work: str) -> list[Result]:
    title, length, texts, target = WORK[work]
    benchmarks, results, ratios = [], [], []
    for key in (key for key in KEYS if harness.wants(f"{key}-{work}")):
        model, kind = key.split("-")
        job = {"path": gguf_file(harness, model, kind.upper()), "tokens": real_text()[:length]}
        compared = (
            engines_for("decoding", count=texts, **job) if texts else engines_for("prompt", **job)
        )
        # The engines round their activations to int8 in different blocks.
        benchmarks.append(harness.run(f"{key}, {title}", compared, tolerance=0.25))
        results += against_fastest(benchmarks[-1], 1.0)
        if model != "experts" and benchmarks[-1].peers:
            ratios.append(median(results[-1].ratios))
    print_times(benchmarks)
    return results + mean_result(ratios, f"files, {title}", target)


def speed(harness: Harness) -> list[Result]:
    return [result for work in WORK for result in time_work(harness, work)]


def start(harness: Harness) -> list[Result]:
    """The time from `load` to the logits of a short prompt, and the peak memory of the process."""
    results = []
    for key in (key for key in KEYS if harness.wants(key)):
        model, kind = key.split("-")
        path = gguf_file(harness, model, kind.upper())
        engine = engines_for("prompt", path=path, tokens=real_text()[:16])[0]
        starts = []
        # The first start of each round fills the kernel cache that the second finds.
        for number in range(2 * harness.rounds):
            with harness.launch(engine, f"{key}, {number // 2}") as process:
                starts.append(process.start())
        for name, runs, target in (("empty", starts[::2], 3), ("warm", starts[1::2], 1)):
            seconds = [run.seconds for run in runs]
            label, figure = f"{key}, first token, {name} kernel cache", spread(seconds, unit=" s")
            results.append(Result(label, figure, f"{target} s", median(seconds) <= target))
        file, peak = Path(path).stat().st_size / 1e6, max(run.memory for run in starts)
        figure, most = f"{peak:.0f} MB, for a file of {file:.0f}", 1.15 * file + 80
        results.append(Result(f"{key}, peak memory", figure, f"{most:.0f} MB", peak <= most))
    return results


def log_probabilities(logits: Any) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True, dtype=np.float64))


def fidelity(harness: Harness) -> list[Result]:
    """The mean KL divergence of each engine's predictions from those of the float model."""
    tokens, results = real_text()[-2048:], []
    floats = np.asarray(lm.load(smollm_folder(), cache_dtype="float32").logits(tokens))
    truth = log_probabilities(floats)
    for kind in (kind for kind in FORMATS if harness.wants(f"smollm360-{kind.lower()}")):
        divergences = []
        path = gguf_file(harness, "smollm360", kind)
        for engine in engines_for("logits", path=path, tokens=tokens)[:2]:
            with harness.launch(engine) as process:
                process.start()
                own = log_probabilities(process.ask(None).reshape(truth.shape))
            divergences.append((np.exp(truth) * (truth - own)).sum(-1).mean())
        ours, theirs = divergences
        figure = f"{ours:.5f}, {ours / theirs:.3f}x llama.cpp's"
        results.append(Result(f"KL divergence, {kind}", figure, "1.05x", ours <= 1.05 * theirs))
    return results
