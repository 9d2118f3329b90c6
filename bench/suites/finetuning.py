"""LoRA on SmolLM2-135M in 4 bits, against PyTorch with PEFT in float32."""

from huggingface_hub import snapshot_download

from bench.harness.report import Result, against_fastest, print_times
from bench.harness.runner import Engine, Harness
from bench.suites.language_models import real_text

TEXTS, LENGTH = 8, 128


def run(harness: Harness) -> list[Result]:
    folder = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    rows = [real_text()[n * LENGTH :][: LENGTH + 1] for n in range(TEXTS)]
    job = {"folder": folder, "rows": rows, "learned": LENGTH // 2}
    engines = [Engine("Plait", "plait", "adapters.on_plait", job)]
    engines += [
        Engine(f"PEFT, {n} at a time", "peft", "adapters.on_peft", job | {"texts": n})
        for n in (TEXTS, 2)
    ]
    # Rounding the weights to 4 bits raises the loss.
    benchmark = harness.run(f"a step on {TEXTS} texts of {LENGTH} tokens", engines, tolerance=0.15)
    print_times([benchmark])
    peaks = {}
    for engine in benchmark.engines:
        with harness.launch(engine) as process:
            peaks[engine.name] = process.start().memory
    results = against_fastest(benchmark, 1.3)
    for name in benchmark.peers:
        figure = f"{peaks['Plait']:.0f} MB, {peaks['Plait'] / peaks[name]:.2f}x that of {name}"
        results.append(Result("peak memory", figure, "0.5x", peaks["Plait"] <= peaks[name] / 2))
    return results
