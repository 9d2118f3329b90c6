"""Published models on PyTorch."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config, cpu_vec_isa

from bench.models import Feed

from . import Workload, cores
from .decoding import in_passes

torch.set_num_threads(cores())


def compiled(function: Callable[..., Any]) -> Any:
    if not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor found no vector instructions, so it would be no fair peer")
    return torch.compile(function, dynamic=False)


def for_inference(function: Callable[..., Any], is_compiled: bool) -> Any:
    config.freezing = True
    return torch.inference_mode()(compiled(function) if is_compiled else function)


def load(name: str, source: str) -> Any:
    # Transformers takes seconds to import, and the other users of this module do without it.
    from bench.models.torch_models import LOADERS

    return LOADERS[name](Path(source))["model"]


def inference(
    name: str, source: str, feed: Feed, is_compiled: bool, is_channels_last: bool = False
) -> Workload:
    part = load(name, source)
    inputs = {key: torch.tensor(array) for key, array in feed.items()}
    if is_channels_last:
        part.model.to(memory_format=torch.channels_last)
        inputs = {key: x.to(memory_format=torch.channels_last) for key, x in inputs.items()}
    forward = for_inference(part.forward, is_compiled)
    return Workload(lambda: next(iter(forward(inputs).values())).numpy())


def decoding(name: str, source: str, past: Feed, tokens: list[int], is_compiled: bool) -> Workload:
    """Decodes with a static cache, which is written in place and has one shape for every token."""
    from transformers import StaticCache

    model = load(name, source).model
    tensors = [torch.tensor(array) for array in past.values()]
    context = tensors[0].shape[2]
    cache = StaticCache(model.config, max_cache_len=context + len(tokens))
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(keys, values, layer)
    forward = for_inference(lambda x: model(x, past_key_values=cache).logits, is_compiled)

    def one_pass() -> Iterator[Any]:
        for layer in cache.layers:
            layer.cumulative_length.fill_(context)
        for token in tokens:
            yield forward(torch.tensor([[token]])).numpy()

    return in_passes(one_pass)
