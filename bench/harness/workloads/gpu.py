"""Work whose operands lie on the device already. A step ends when the device has done it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.models import Feed

from . import Workload
from .decoding import in_passes
from .formulas import plait_formulas

MODELS = {"bert": "BERT-base", "resnet50": "ResNet-50"}
PRECISIONS = ["float16", "float32"]
# A kernel's step has this many launches, so that waiting for the last hardly counts.
LAUNCHES = 10
# The quantised models have these widths of weight and these sizes.
GEMV_BITS = [4, 8]
WIDTH, HEAD_SIZE, KEY_HEADS, DECODER_LAYERS = 4096, 128, 8, 8
# A decoder's pass starts from a cache of CONTEXT tokens, and adds TOKENS more.
CONTEXT, TOKENS = 512, 64

Shapes = list[tuple[int, ...]]


def feed_for(name: str, batch: int, precision: str) -> Feed:
    random = np.random.default_rng(batch)
    if name != "bert":
        return {"images": random.standard_normal((batch, 3, 224, 224)).astype(precision)}
    is_token = np.arange(128) < random.integers(64, 129, (batch, 1))
    return {
        "tokens": random.integers(0, 30000, (batch, 128)),
        "is_token": is_token.astype(np.int64),
    }


def waited_for(
    call: Callable[[], Any], wait: Callable[[], None], launches: int = 1
) -> Callable[[], Any]:
    def step() -> Any:
        for _ in range(launches):
            result = call()
        wait()
        return result

    return step


def torch_wait(device: str) -> Callable[[], None]:
    import torch

    return getattr(torch, torch.device(device).type).synchronize  # type: ignore[no-any-return]


def plait_model(path: str, feed: Feed, device: str, launches: int = 1) -> Workload:
    import plait as pl

    model = pl.load(path, device, strict=True)
    inputs = {name: pl.asarray(array, device=device) for name, array in feed.items()}
    step = waited_for(lambda: next(iter(model(inputs).values())), pl.synchronize, launches)
    return Workload(step, lambda: np.asarray(step(), np.float32))


def token_states() -> Feed:
    return {"states": np.random.default_rng(0).standard_normal((1, 1, WIDTH)).astype(np.float16)}


def decoder_past() -> Feed:
    random, shape = np.random.default_rng(0), (1, KEY_HEADS, CONTEXT, HEAD_SIZE)
    return {
        f"past.{layer}.{kind}": random.standard_normal(shape).astype(np.float16)
        for layer in range(DECODER_LAYERS)
        for kind in ("key", "value")
    }


def plait_decoder(path: str, device: str) -> Workload:
    """A step is one token, and ends when the host has its logits."""
    import plait as pl

    model = pl.load(path, device, strict=True)
    past = {name: pl.asarray(x, device=device) for name, x in decoder_past().items()}
    states = token_states()

    def one_pass() -> Iterator[Any]:
        cache = past
        for last in range(CONTEXT, CONTEXT + TOKENS):
            lengths = {
                "last_positions": np.array([last], np.int32),
                "total_length": np.array(last + 1, np.int32),
            }
            outputs = model(states | lengths | cache)
            cache = {name: outputs[name.replace("past", "present")] for name in past}
            yield np.asarray(next(iter(outputs.values())), np.float32)

    return in_passes(one_pass)


def torch_model(name: str, feed: Feed, device: str, is_compiled: bool) -> Workload:
    """Runs PyTorch with frozen weights, channels last, cuDNN's own search and CUDA graphs."""
    import torch
    from torch._inductor import config

    from bench.models.gpu_models import build

    from .pytorch import compiled

    config.freezing = torch.backends.cudnn.benchmark = True
    model = build(name, "float16").to(device, memory_format=torch.channels_last)
    inputs = [torch.from_numpy(array).to(device) for array in feed.values()]
    inputs = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
    if is_compiled:
        model = (
            compiled(model)
            if device == "cpu"
            else torch.compile(model, mode="reduce-overhead", dynamic=False)
        )
    step = waited_for(torch.no_grad()(lambda: model(*inputs)), torch_wait(device))
    return Workload(step, lambda: step().float().cpu().numpy())


def plait_kernel(name: str, shapes: Shapes, dtype: str, device: str) -> Workload:
    import plait as pl

    with pl.use_device(device):
        operands = [pl.random.normal(shape, dtype=dtype) for shape in shapes]
        pl.eval(operands)
    kernel = pl.jit(plait_formulas()[name], device=device, strict=True)
    step = waited_for(lambda: kernel(*operands), pl.synchronize, LAUNCHES)
    return Workload(step, lambda: np.asarray(step()[-1], np.float32))


def torch_copy(size: int, device: str) -> Workload:
    """Moves `size` bytes in all: half are read, and half written."""
    import torch

    source = torch.ones(size // 2, dtype=torch.uint8, device=device)
    target = torch.empty_like(source)
    step = waited_for(lambda: target.copy_(source), torch_wait(device), LAUNCHES)
    return Workload(step, lambda: step()[:1].cpu().numpy())
