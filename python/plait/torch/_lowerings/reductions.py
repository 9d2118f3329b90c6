"""Reductions and scans."""

import math
from collections.abc import Callable
from typing import Any

import plait as pl
from plait import Tensor

from .elementwise import convert
from .table import Call, Sizes, as_type, cut, lowers, positions, wide, with_an_axis

Axes = int | Sizes | None
Pair = tuple[Tensor, Tensor]


def _over(reduce: Callable[..., Tensor], x: Tensor, axes: Axes, keep: bool, **more: Any) -> Tensor:
    """An empty list of axes means all of them."""
    listed = axes if isinstance(axes, int) else axes or None
    return reduce(with_an_axis(x), axis=listed, keepdims=keep, **more)


def _reduction(names: str, reduce: Callable[..., Tensor], *, converts: bool = False) -> None:
    @lowers(names)
    def lowering(call: Call, x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
        return _over(reduce, wide(convert(call, x)) if converts else x, axes, keep)


_reduction("sum", pl.sum, converts=True)
_reduction("prod", pl.prod, converts=True)
_reduction("mean", pl.mean, converts=True)
_reduction("amax max.default", pl.max)
_reduction("amin min.default", pl.min)
_reduction("argmax", pl.argmax)
_reduction("argmin", pl.argmin)


def _truth(name: str, reduce: Callable[..., Tensor]) -> None:
    """Here an empty list of axes means none."""
    lowers(name)(
        lambda _, x, axes=None, keep=False: reduce(with_an_axis(x), axis=axes, keepdims=keep)
    )


_truth("any", pl.any)
_truth("all", pl.all)

lowers("max.dim")(lambda _, *arguments: (_over(pl.max, *arguments), _over(pl.argmax, *arguments)))
lowers("min.dim")(lambda _, *arguments: (_over(pl.min, *arguments), _over(pl.argmin, *arguments)))


@lowers("var.correction")
def variance(_: Call, x: Tensor, axes: Axes, correction: float | None, keepdim: bool) -> Tensor:
    return _over(pl.var, wide(x), axes, keepdim, correction=1 if correction is None else correction)


@lowers("std.correction")
def deviation(call: Call, x: Tensor, axes: Axes, **settings: Any) -> Tensor:
    return pl.sqrt(variance(call, x, axes, **settings))


def _with_mean(name: str, spread: Callable[..., Tensor]) -> None:
    @lowers(name)
    def lowering(call: Call, x: Tensor, axes: Axes, **settings: Any) -> Pair:
        return spread(call, x, axes, **settings), _over(pl.mean, x, axes, settings["keepdim"])


_with_mean("var_mean.correction", variance)
_with_mean("std_mean.correction", deviation)


@lowers("linalg_vector_norm")
def vector_norm(call: Call, x: Tensor, order: float, axes: Axes, keep: bool) -> Tensor:
    x = x if pl.isdtype(x.dtype, "complex floating") else as_type(x, call.wide_dtype)
    return _over(pl.vector_norm, x, axes, keep, ord=order)


@lowers("cumsum")
def cumulative_sum(call: Call, x: Tensor, axis: int) -> Tensor:
    return pl.cumulative_sum(convert(call, with_an_axis(x)), axis=axis)


@lowers("cumprod")
def cumulative_product(call: Call, x: Tensor, axis: int) -> Tensor:
    return pl.cumulative_prod(convert(call, with_an_axis(x)), axis=axis)


def _running(combine: Callable[..., tuple[Tensor, ...]], axis: int, *values: Tensor) -> Any:
    """A scan by doubling: each round, an element takes in the one that is `step` before it."""
    step = 1
    while step < values[0].shape[axis]:
        earlier, later = ([cut(x, axis, *ends) for x in values] for ends in [(0, -step), (step,)])
        pairs = zip(values, combine(*earlier, *later), strict=True)
        values = tuple(pl.concat([cut(old, axis, 0, step), new], axis=axis) for old, new in pairs)
        step *= 2
    return values


@lowers("logcumsumexp")
def running_log_sum_exp(_: Call, x: Tensor, axis: int) -> Any:
    return _running(lambda *pair: (pl.logaddexp(*pair),), axis, wide(with_an_axis(x)))[0]


def _running_extreme(name: str, is_as_good: Callable[..., Tensor]) -> None:
    def combine(earlier: Tensor, where: Tensor, later: Tensor, place: Tensor) -> Pair:
        takes_over = pl.isnan(later) | is_as_good(later, earlier)
        return pl.where(takes_over, later, earlier), pl.where(takes_over, place, where)

    @lowers(name)
    def lowering(_: Call, x: Tensor, axis: int) -> Any:
        x = with_an_axis(x)
        return _running(combine, axis, x, pl.broadcast_to(positions(x, axis), x.shape))


_running_extreme("cummax", pl.greater_equal)
_running_extreme("cummin", pl.less_equal)


def _differences(x: Tensor, y: Tensor) -> Tensor:
    return x[..., :, None, :] - y[..., None, :, :]


@lowers("_cdist_forward")
def distances(_: Call, x: Tensor, y: Tensor, order: float, _mode: int | None) -> Tensor:
    return pl.vector_norm(_differences(wide(x), wide(y)), axis=-1, ord=order)


@lowers("_cdist_backward")
def distances_backward(
    _: Call, gradient: Tensor, x: Tensor, y: Tensor, order: float, result: Tensor
) -> Tensor:
    gaps, result = _differences(wide(x), wide(y)), result[..., None]
    if order == math.inf:
        slopes = pl.sign(gaps) * (pl.abs(gaps) == result)
    else:
        slopes = pl.sign(gaps) * pl.pow(pl.abs(gaps) / result, order - 1)
    slopes = pl.where((gaps == 0) | (order == 0), 0, slopes)
    return pl.sum(slopes * gradient[..., None], axis=-2)
