"""Pools, and their backward operators."""

from typing import Any

import plait as pl
from plait import Tensor

from .table import Call, Sizes, along, lowers, per_axis, pull_back


def _axes_of(call: Call) -> int:
    """The number of spatial axes, which is in the operator's name."""
    return 3 if "3d" in call.node.target.name() else 2


def _window(call: Call, kernel: Sizes, stride: Sizes, *more: Sizes) -> list[list[int]]:
    return [per_axis(values, _axes_of(call)) for values in (kernel, stride or kernel, *more)]


@lowers("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(call: Call, x: Tensor, *settings: Any) -> Any:
    pool = getattr(pl, f"max_pool{_axes_of(call)}d")
    arguments = (x, *_window(call, *settings[:-1]), settings[-1])
    return pool(*arguments, return_indices=True) if call.wants(1) else (pool(*arguments), None)


@lowers(
    """max_pool2d_with_indices_backward max_pool3d_with_indices_backward
    adaptive_max_pool2d_backward adaptive_max_pool3d_backward
    fractional_max_pool2d_backward fractional_max_pool3d_backward"""
)
def max_pool_backward(call: Call, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    """The last argument has the position of each maximum."""
    zeros, indices, updates = (
        pl.flatten(y, -_axes_of(call)) for y in (pl.zeros_like(x), rest[-1], gradient)
    )
    return pl.reshape(pl.put_along_axis(zeros, indices, updates, reduce="add"), x.shape)


@lowers("avg_pool2d avg_pool3d")
def average_pool(
    call: Call,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    axes, window = _axes_of(call), _window(call, kernel, stride, padding)
    pool = getattr(pl, f"avg_pool{axes}d")
    means: Tensor = pool(x, *window, ceil_mode, counts_padding or divisor is not None)
    if divisor is None:
        return means
    for axis, (taps, step, border) in zip(range(-axes, 0), zip(*window, strict=True), strict=True):
        room = x.shape[axis] + 2 * border - pl.arange(means.shape[axis]) * step
        means = means * along(pl.minimum(room, taps), axis, x.ndim)
    return means / divisor


@lowers("avg_pool2d_backward avg_pool3d_backward")
def average_pool_backward(call: Call, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    return pull_back(lambda y: average_pool(call, y, *settings), x, gradient)


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average_pool(call: Call, x: Tensor, sizes: Sizes) -> Tensor:
    means: Tensor = getattr(pl, f"adaptive_avg_pool{_axes_of(call)}d")(x, sizes)
    return means


@lowers("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_average_pool_backward(call: Call, gradient: Tensor, x: Tensor) -> Tensor:
    sizes = gradient.shape[-_axes_of(call) :]
    return pull_back(lambda y: adaptive_average_pool(call, y, sizes), x, gradient)


@lowers("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Tensor, sizes: Sizes) -> Any:
    return getattr(pl, f"adaptive_max_pool{_axes_of(call)}d")(x, sizes, return_indices=True)
