"""Pools, and their backward operators."""

import math
from typing import Any

import plait as pl
from plait import Tensor

from .table import Call, Sizes, along, as_type, lowers, per_axis, pull_back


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


@lowers("fractional_max_pool2d fractional_max_pool3d")
def fractional_max_pool(
    call: Call, x: Tensor, kernel: Sizes, sizes: Sizes, shifts: Tensor
) -> tuple[Tensor, Tensor]:
    axes = _axes_of(call)
    planes = pl.reshape(x, (-1, math.prod(x.shape[-axes:])))
    # In two dimensions, PyTorch gives the first shift to the last axis.
    shifts = pl.reshape(shifts, (-1, axes))[: planes.shape[0], :: -1 if axes == 2 else 1]
    starts, offsets = pl.zeros(planes.shape[:1], dtype="int64"), pl.zeros((), dtype="int64")
    windows = zip(x.shape[-axes:], per_axis(kernel, axes), per_axis(sizes, axes), strict=True)
    for axis, (length, taps, count) in enumerate(windows):
        number, shift = pl.arange(count), shifts[:, axis, None]
        stride = as_type(length - taps, x.dtype) / max(count - 1, 1)
        own = as_type((as_type(number, x.dtype) + shift) * stride, "int64")
        own = pl.where(number == count - 1, length - taps, own - as_type(shift * stride, "int64"))
        starts = starts[..., None] * length + pl.reshape(own, (-1, *[1] * axis, count))
        offsets = offsets[..., None] * length + pl.arange(taps)
    places = pl.flatten(starts, 1)[..., None] + pl.flatten(offsets)
    best = pl.argmax(pl.take_along_axis(planes[:, None], places), axis=-1, keepdims=True)
    indices = pl.take_along_axis(places, best)[..., 0]
    shape = (*x.shape[:-axes], *starts.shape[1:])
    return pl.reshape(pl.take_along_axis(planes, indices), shape), pl.reshape(indices, shape)
