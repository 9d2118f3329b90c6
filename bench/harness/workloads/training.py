"""Training steps on Plait and on PyTorch, from the same weights and on the same batches."""

import importlib
import itertools
import json
import math
import sys
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from . import Workload, call_until

MLP_WIDTHS = [784, 512, 512, 10]
MLP_BATCH = 128
GPT_SIZES = {"vocabulary": 256, "context": 128, "width": 256, "heads": 4, "layers": 4}
GPT_BATCH = 8
RESNET_WIDTHS = [64, 64, 64, 128, 128, 256, 256, 512, 512]
IMAGES = (32, 3, 32, 32)
CLASSES = 10
ADAMW_RATE = 3e-4
SGD_RATE, MOMENTUM = 1e-3, 0.9
# Fewer batches could be learnt by heart, and gradients would shrink to denormal numbers.
BATCHES = 16
# The third loss is the first that depends on the optimiser's state.
CHECKED_STEPS = 3


def batches(name: str) -> list[tuple[Any, Any]]:
    """Only half of the classes occur, so there is something to learn."""
    random = np.random.default_rng(0)
    if name == "gpt":
        shape = (BATCHES, GPT_BATCH, GPT_SIZES["context"] + 1)
        texts = random.integers(0, GPT_SIZES["vocabulary"] // 2, shape)
        return [(text[:, :-1].copy(), text[:, 1:].copy()) for text in texts]
    x = random.standard_normal((MLP_BATCH, MLP_WIDTHS[0]) if name == "mlp" else IMAGES, np.float32)
    return [(x, random.integers(0, CLASSES // 2, len(x))) for _ in range(BATCHES)]


def initial_weight(name: str, shape: tuple[int, ...]) -> Any:
    if len(shape) == 1:
        return np.full(shape, 0 if name.endswith("bias") else 1, np.float32)
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return random.standard_normal(shape, np.float32) / np.float32(math.prod(shape[1:]) ** 0.5)


def in_turn(step: Callable[[Any, Any], Any], data: list[tuple[Any, Any]]) -> Workload:
    queue = itertools.cycle(data)
    losses: list[float] = []

    def next_step() -> None:
        losses.append(float(step(*next(queue))))

    def first_losses() -> list[float]:
        while len(losses) < CHECKED_STEPS:
            next_step()
        if not math.isfinite(losses[-1]):
            raise ArithmeticError(f"the loss went from {losses[0]} to {losses[-1]}")
        return losses[:CHECKED_STEPS]

    return Workload(next_step, first_losses)


def mlp(nn: Any, activation: Any) -> Any:
    pairs = itertools.pairwise(MLP_WIDTHS)
    layers = [part for pair in pairs for part in (nn.Linear(*pair), activation)]
    return nn.Sequential(*layers[:-1])


def resnet18(nn: Any, norm: Any, relu: Any, average: Any) -> Any:
    """Builds ResNet-18 in its form for CIFAR: a 3x3 stem, and no pooling after it."""

    def convolution(inputs: int, outputs: int, size: int, stride: int) -> Any:
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(layer, norm(outputs))

    class Block(nn.Module):  # type: ignore[misc]
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            self.first = convolution(inputs, outputs, 3, stride)
            self.second = convolution(outputs, outputs, 3, 1)
            self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else None

        def forward(self, x: Any) -> Any:
            shortcut = x if self.shortcut is None else self.shortcut(x)
            return relu(self.second(relu(self.first(x))) + shortcut)

    stem = convolution(IMAGES[1], RESNET_WIDTHS[0], 3, 1)
    blocks = [Block(*pair) for pair in itertools.pairwise(RESNET_WIDTHS)]
    return nn.Sequential(stem, relu, *blocks, average, nn.Linear(RESNET_WIDTHS[-1], CLASSES))


def plait_model(pl: Any, name: str) -> Any:
    if name == "gpt":
        return importlib.import_module("gpt").Gpt(**GPT_SIZES)
    if name == "mlp":
        return mlp(pl.nn, pl.relu)
    return resnet18(pl.nn, pl.nn.BatchNorm, pl.relu, lambda x: pl.mean(x, axis=(2, 3)))


def torch_model(nn: Any, name: str) -> Any:
    if name == "gpt":
        return importlib.import_module("gpt_torch").Gpt(**GPT_SIZES)
    if name == "mlp":
        return mlp(nn, nn.ReLU())
    average = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return resnet18(nn, nn.BatchNorm2d, nn.ReLU(inplace=True), average)


def optimizer_for(name: str, optim: Any, parameters: Any, **settings: Any) -> Any:
    if name == "resnet18":
        return optim.SGD(parameters, SGD_RATE, momentum=MOMENTUM, **settings)
    return optim.AdamW(parameters, ADAMW_RATE, **settings)


def on_plait(name: str, threads: int | None = None) -> Workload:
    """Under an MPI launcher, each rank takes its share of each batch."""
    import plait as pl

    model = plait_model(pl, name)
    for key, weight in model.parameters().items():
        model.load_state({key: initial_weight(key, tuple(weight.shape))}, strict=False)
    optimizer = optimizer_for(name, pl.optim, model.parameters())

    def loss_of(model: Any, x: Any, y: Any) -> Any:
        return model.loss(x, y) if name == "gpt" else pl.cross_entropy(model(x), y)

    def step(x: Any, y: Any) -> Any:
        loss, gradients = pl.value_and_grad(loss_of)(model, x, y)
        optimizer.step(pl.distributed.average_gradients(gradients))
        return pl.distributed.all_reduce(loss, "mean")

    share = slice(pl.distributed.rank(), None, pl.distributed.world_size())
    data = [(pl.asarray(x[share]), pl.asarray(y[share])) for x, y in batches(name)]
    return in_turn(pl.jit(step, threads=threads), data)


def on_torch(name: str, is_compiled: bool, is_channels_last: bool = False) -> Workload:
    import torch

    from .pytorch import compiled

    model = torch_model(torch.nn, name)
    for key, weight in model.named_parameters():
        weight.data = torch.tensor(initial_weight(key, tuple(weight.shape)))
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    optimizer = optimizer_for(
        name, torch.optim, model.to(memory_format=layout).parameters(), fused=True
    )

    def loss_of(x: Any, y: Any) -> Any:
        return model.loss(x, y) if name == "gpt" else torch.nn.functional.cross_entropy(model(x), y)

    forward = compiled(loss_of) if is_compiled else loss_of

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    pairs = [(torch.from_numpy(x), torch.from_numpy(y)) for x, y in batches(name)]
    return in_turn(step, [(x.contiguous(memory_format=layout), y) for x, y in pairs])


def run_as_rank(steps: int) -> None:
    """Trains as one rank of an MPI job. Rank 0 prints each step's seconds, and the first losses."""
    import plait as pl

    workload = on_plait("gpt", threads=1)
    assert workload.evidence
    losses = workload.evidence()
    times = [call_until(workload.step, 0)[0] for _ in range(steps)]
    if pl.distributed.rank() == 0:
        print(json.dumps([times, losses]))


if __name__ == "__main__":
    run_as_rank(int(sys.argv[1]))
