"""Counts and sums by bin."""

import math
from collections.abc import Sequence
from typing import Any

import plait as pl
from plait import Tensor

from .ordering import count_below
from .table import Call, RefusalError, Sizes, along, as_type, lowers, wide


@lowers("bincount")
def bincount(_: Call, x: Tensor, weights: Tensor | None, fewest: int) -> Tensor:
    return pl.bincount(x, weights, fewest)


@lowers("histc")
def histc(call: Call, x: Tensor, bins: int, first: Any, last: Any) -> Tensor:
    """Equal limits stand for those of the data, and if they are equal too they move apart by 1."""
    if not pl.isdtype(x.dtype, "real floating") or wide(x).dtype != x.dtype:
        raise RefusalError("PyTorch rounds the edges of this type's bins")
    x = pl.flatten(x)
    low, high = as_type(first, x.dtype), as_type(last, x.dtype)
    if first == last and x.shape[0] > 0:
        low, high = pl.min(x), pl.max(x)
    low, high = pl.where(low == high, low - 1, low), pl.where(low == high, high + 1, high)
    call.require(pl.isfinite(low) & pl.isfinite(high) & (low < high), "the range is not finite")
    place = pl.minimum(as_type((x - low) * bins / (high - low), "int64"), bins - 1)
    # The elements outside all land in an extra last bin.
    return pl.bincount(pl.where((x >= low) & (x <= high), place, bins), length=bins + 1)[:bins]


@lowers("_histogramdd_from_bin_tensors")
def histogram_of_points(
    _: Call, x: Tensor, edges: Sequence[Tensor], *, weight: Tensor | None, density: bool
) -> Tensor:
    """The last bin along each axis includes its right edge."""
    points, shape = pl.reshape(x, (-1, len(edges))), [each.shape[0] - 1 for each in edges]
    place, is_inside = pl.asarray(0), pl.asarray(True)
    for axis, (each, bins) in enumerate(zip(edges, shape, strict=True)):
        along_axis = points[:, axis]
        place = place * bins + pl.clip(count_below(each, along_axis, inclusive=True), 1, bins) - 1
        is_inside = is_inside & (along_axis >= each[0]) & (along_axis <= each[-1])
    amounts = pl.where(is_inside, 1 if weight is None else pl.flatten(weight), 0)
    totals = pl.reshape(pl.segment_sum(as_type(amounts, x.dtype), place, math.prod(shape)), shape)
    if density:
        totals = totals / pl.sum(totals)
        for axis, each in enumerate(edges):
            totals = totals / along(each[1:] - each[:-1], axis, len(edges))
    return totals


def _even_edges(call: Call, x: Tensor, bins: int, limits: Sequence[float] | None) -> Tensor:
    ends = limits or ((pl.min(x), pl.max(x)) if x.size else (0, 1))
    low, high = (as_type(end, "float64") for end in ends)
    call.require(pl.isfinite(high - low) & (low <= high), "the range is not finite")
    margin = pl.where(low == high, 0.5, 0)
    shares = pl.arange(bins + 1, dtype="float64") / bins
    return as_type((low - margin) * (1 - shares) + (high + margin) * shares, x.dtype)


@lowers("_histogramdd_bin_edges")
def edges_of_points(call: Call, x: Tensor, bins: Sizes, **settings: Any) -> list[Tensor]:
    limits = settings["range"] or []
    return [
        _even_edges(call, x[..., n], each, limits[2 * n : 2 * n + 2]) for n, each in enumerate(bins)
    ]


@lowers("_histogramdd_from_bin_cts")
def even_histogram_of_points(call: Call, x: Tensor, bins: Sizes, **settings: Any) -> Tensor:
    edges = edges_of_points(call, x, bins, range=settings.pop("range"))
    return histogram_of_points(call, x, edges, **settings)


@lowers("histogram")
def histogram(call: Call, x: Tensor, bins: Any, **settings: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(bins, Tensor):
        bins = _even_edges(call, x, bins, settings.pop("range"))
    return histogram_of_points(call, x[..., None], [bins], **settings), bins
