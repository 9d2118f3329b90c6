"""Reductions and scans."""

from collections.abc import Callable
from typing import Any

import plait as pl
from plait import Tensor, _core

from .elementwise import convert
from .table import Call, Sizes, as_type, lowers, wide, with_an_axis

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


lowers("logcumsumexp")(lambda _, x, axis: _core._cumulative_logsumexp(wide(with_an_axis(x)), axis))
lowers("cummax")(lambda _, x, axis: _core._cumulative_extreme(with_an_axis(x), axis, True))
lowers("cummin")(lambda _, x, axis: _core._cumulative_extreme(with_an_axis(x), axis, False))
lowers("_cdist_forward")(lambda _, x, y, order, _mode: _core._distances(wide(x), wide(y), order))


@lowers("_cdist_backward")
def distances_backward(
    _: Call, gradient: Tensor, x: Tensor, y: Tensor, order: float, result: Tensor
) -> Tensor:
    return _core._distances_backward(wide(gradient), wide(x), wide(y), order, wide(result))


def _pair_numbers(points: int) -> Tensor:
    """The place of each two points among the pairs, or the one after the last if they are none."""
    first, second = pl.arange(points)[:, None], pl.arange(points)
    place = first * (2 * points - first - 3) // 2 + second - 1
    return pl.where(first < second, place, points * (points - 1) // 2)


@lowers("_pdist_forward")
def pair_distances(_: Call, x: Tensor, order: float) -> Tensor:
    points = x.shape[0]
    distances = _core._distances(wide(x), wide(x), order)
    places = pl.flatten(_pair_numbers(points))
    blank = pl.zeros((points * (points - 1) // 2 + 1,), dtype=distances.dtype)
    return pl.put_along_axis(blank, places, pl.flatten(distances))[:-1]


@lowers("_pdist_backward")
def pair_distances_backward(
    call: Call, gradient: Tensor, x: Tensor, order: float, _result: Tensor
) -> Tensor:
    upper = pl.take(pl.pad(gradient, [(0, 1)]), _pair_numbers(x.shape[0]))
    distances = _core._distances(wide(x), wide(x), order)
    return distances_backward(call, upper + upper.mT, x, x, order, distances)
