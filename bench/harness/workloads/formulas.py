"""Small computations, each in the best way that its library offers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.models import Feed

from . import Workload

EPSILON = 1e-6
SCALE = 0.125

Formulas = dict[str, Callable[..., Any]]


def plait_formulas() -> Formulas:
    import plait as pl

    def l1_sums(a: pl.Tensor, b: pl.Tensor) -> pl.Tensor:
        k, shape = pl.reduce_axis(a.shape[1]), (a.shape[0], b.shape[0])
        return pl.compute(shape, lambda i, j: pl.sum(pl.abs(a[i, k] - b[j, k]), axis=k))

    def computed_product(a: pl.Tensor, b: pl.Tensor) -> pl.Tensor:
        k = pl.reduce_axis(a.shape[1])
        return pl.compute((a.shape[0], b.shape[1]), lambda i, j: pl.sum(a[i, k] * b[k, j], axis=k))

    return {
        "rms-norm": lambda x, residual, w: pl.rms_norm(x + residual, w.shape, w, EPSILON),
        "gelu": lambda x, bias: pl.gelu(x + bias),
        "softmax": lambda x, mask: pl.softmax(x * SCALE + mask, axis=-1),
        "l1": l1_sums,
        "product": pl.matmul,
        "computed-product": computed_product,
        "attention": pl.scaled_dot_product_attention,
        "causal-attention": partial(pl.scaled_dot_product_attention, is_causal=True),
    }


def torch_formulas(is_compiled: bool) -> Formulas:
    import torch
    from torch.nn import functional

    def l1_sums(a: Any, b: Any) -> Any:
        # Inductor fuses the broadcast, which eager mode would store.
        return (a[:, None] - b).abs().sum(-1) if is_compiled else torch.cdist(a, b, p=1)

    return {
        "rms-norm": lambda x, residual, w: functional.rms_norm(x + residual, w.shape, w, EPSILON),
        "gelu": lambda x, bias: functional.gelu(x + bias),
        "softmax": lambda x, mask: torch.add(mask, x, alpha=SCALE).softmax(-1),
        "l1": l1_sums,
        "product": torch.matmul,
        "attention": functional.scaled_dot_product_attention,
        "causal-attention": partial(functional.scaled_dot_product_attention, is_causal=True),
    }


def jax_formulas() -> Formulas:
    import jax

    def rms_norm(x: Any, residual: Any, weight: Any) -> Any:
        total = x + residual
        return total * jax.lax.rsqrt((total * total).mean(-1, keepdims=True) + EPSILON) * weight

    return {
        "rms-norm": rms_norm,
        "gelu": lambda x, bias: jax.nn.gelu(x + bias, approximate=False),
        "softmax": lambda x, mask: jax.nn.softmax(x * SCALE + mask),
        "l1": lambda a, b: abs(a[:, None] - b).sum(-1),
    }


def on_plait(name: str, feed: Feed) -> Workload:
    import plait as pl

    function = pl.jit(plait_formulas()[name])
    operands = [pl.asarray(array) for array in feed.values()]
    return Workload(lambda: np.asarray(function(*operands)))


def on_torch(name: str, feed: Feed, is_compiled: bool) -> Workload:
    import torch

    from .pytorch import for_inference

    function = for_inference(torch_formulas(is_compiled)[name], is_compiled)
    operands = [torch.tensor(array) for array in feed.values()]
    return Workload(lambda: function(*operands).numpy())


def on_jax(name: str, feed: Feed) -> Workload:
    import jax

    # Handing each call to another thread would only add to its latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    function = jax.jit(jax_formulas()[name])
    operands = [jax.numpy.array(array) for array in feed.values()]
    return Workload(lambda: function(*operands).block_until_ready())
