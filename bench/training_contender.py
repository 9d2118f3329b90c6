"""Times one workload on one runtime, in a process that has loaded nothing else.

Usage: training_contender.py plait|eager|compiled mlp|gpt, or plait matmul|compute
Reads a number of seconds from each line of its input, runs for that long, and prints JSON.
"""

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from contender import peak_megabytes

Step = Callable[[], float]

MLP_WIDTHS = [784, 512, 512, 10]
MLP_BATCH = 128
GPT_SIZES = {"vocabulary": 256, "context": 128, "width": 256, "heads": 4, "layers": 4}
GPT_BATCH = 8
PRODUCT_SIZE = 1024
LEARNING_RATE = 3e-4
# Too few could be learnt by heart, and gradients would shrink to denormal numbers.
BATCHES = 16


def batches(model: str) -> list[tuple[Any, Any]]:
    """Only half of the classes occur, so there is something to learn."""
    random = np.random.default_rng(0)
    if model == "mlp":
        x = random.standard_normal((MLP_BATCH, MLP_WIDTHS[0]), np.float32)
        return [(x, random.integers(0, MLP_WIDTHS[-1] // 2, MLP_BATCH)) for _ in range(BATCHES)]
    shape = (BATCHES, GPT_BATCH, GPT_SIZES["context"] + 1)
    texts = random.integers(0, GPT_SIZES["vocabulary"] // 2, shape)
    return [(text[:, :-1].copy(), text[:, 1:].copy()) for text in texts]


def in_turn(step: Callable[[Any, Any], Any], data: list[tuple[Any, Any]]) -> Step:
    def next_step() -> float:
        data.append(data.pop(0))
        return float(step(*data[0]))

    return next_step


def mlp_of(nn: Any, activation: Any) -> Any:
    layers = [part for pair in pairwise(MLP_WIDTHS) for part in (nn.Linear(*pair), activation)]
    return nn.Sequential(*layers[:-1])


def plait_step(pl: Any, name: str) -> Step:
    model = (
        mlp_of(pl.nn, pl.relu) if name == "mlp" else importlib.import_module("gpt").Gpt(**GPT_SIZES)
    )
    optimizer = pl.optim.AdamW(model.parameters(), LEARNING_RATE)

    def loss_of(model: Any, x: Any, y: Any) -> Any:
        return pl.cross_entropy(model(x), y) if name == "mlp" else model.loss(x, y)

    def step(x: Any, y: Any) -> Any:
        loss, gradients = pl.value_and_grad(loss_of)(model, x, y)
        optimizer.step(gradients)
        return loss

    data = [(pl.asarray(x, copy=False), pl.asarray(y, copy=False)) for x, y in batches(name)]
    return in_turn(pl.jit(step), data)


def torch_step(torch: Any, name: str, is_compiled: bool) -> Step:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    if name == "mlp":
        model = mlp_of(torch.nn, torch.nn.ReLU())
    else:
        model = importlib.import_module("gpt_torch").Gpt(**GPT_SIZES)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)

    def loss_of(x: Any, y: Any) -> Any:
        return torch.nn.functional.cross_entropy(model(x), y) if name == "mlp" else model.loss(x, y)

    if is_compiled and not importlib.import_module("torch._inductor.cpu_vec_isa").pick_vec_isa():
        sys.exit("Inductor found no vector instructions, so torch.compile would be no fair peer")
    forward = torch.compile(loss_of) if is_compiled else loss_of

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return in_turn(step, [(torch.from_numpy(x), torch.from_numpy(y)) for x, y in batches(name)])


def product_step(pl: Any, name: str) -> Step:
    def computed(a: Any, b: Any) -> Any:
        k = pl.reduce_axis(a.shape[1])
        return pl.compute((a.shape[0], b.shape[1]), lambda i, j: pl.sum(a[i, k] * b[k, j], axis=k))

    product = pl.jit(computed if name == "compute" else lambda a, b: a @ b)
    values = np.random.default_rng(0).standard_normal((2, PRODUCT_SIZE, PRODUCT_SIZE), np.float32)
    a, b = map(pl.asarray, values)
    return lambda: float(np.asarray(product(a, b))[0, 0])


def main() -> None:
    runtime, workload = sys.argv[1:]
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    module = importlib.import_module("plait" if runtime == "plait" else "torch")
    if runtime != "plait":
        # Making an optimiser would import it.
        importlib.import_module("torch._dynamo")
    baseline = peak_megabytes()
    if runtime != "plait":
        step = torch_step(module, workload, runtime == "compiled")
    else:
        step = (plait_step if workload in ("mlp", "gpt") else product_step)(module, workload)
    for line in sys.stdin:
        times: list[float] = []
        deadline = time.perf_counter() + float(line)
        while not times or time.perf_counter() < deadline:
            start = time.perf_counter()
            result = step()
            times.append(time.perf_counter() - start)
        seconds = statistics.median(times[len(times) // 5 :])  # The first runs are the warm-up.
        figures = {"seconds": seconds, "result": result, "peak memory": peak_megabytes() - baseline}
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
