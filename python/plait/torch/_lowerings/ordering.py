"""Sorting, ranks and searches."""

from typing import Any

import plait as pl
from plait import Tensor, _core

from .table import Call, RefusalError, as_type, lowers, with_an_axis

Pair = tuple[Tensor, Tensor]


def _sorted(x: Tensor, axis: int, descending: bool = False) -> Pair:
    x = with_an_axis(x)
    order = pl.argsort(x, axis=axis, descending=descending)
    return pl.take_along_axis(x, order, axis=axis), order


def count_below(boundaries: Tensor, x: Tensor, *, inclusive: bool) -> Tensor:
    """A binary search along the last axis, which fixes one bit of the result at a time."""
    size = boundaries.shape[-1]
    look_up = pl.take if boundaries.ndim == 1 else pl.take_along_axis
    steps: list[int] = []
    while 2 ** len(steps) <= size:
        steps.append(2 ** len(steps))
    found = pl.zeros(x.shape, dtype="int64")
    for step in reversed(steps):
        boundary = look_up(boundaries, pl.minimum(found + step, size) - 1)
        is_too_far = boundary > x if inclusive else boundary >= x
        found = pl.where(is_too_far | (found + step > size), found, found + step)
    return found


@lowers("sort")
def sort(_: Call, x: Tensor, dim: int, descending: bool, stable: bool | None = None) -> Pair:
    return _sorted(x, dim, descending)


@lowers("topk")
def top_k(_: Call, x: Tensor, k: int, axis: int, largest: bool, _is_sorted: bool) -> Any:
    return tuple(pl.top_k(with_an_axis(x), k, axis=axis, largest=largest))


def _at_rank(x: Tensor, rank: Any, axis: int, keep: bool) -> list[Tensor]:
    """`rank` broadcasts to `x`, and has one element along `axis`."""
    x = with_an_axis(x)
    rank = pl.reshape(pl.asarray(rank), [1] * x.ndim) if isinstance(rank, int) else rank
    found = [pl.take_along_axis(y, rank, axis=axis) for y in _sorted(x, axis)]
    return found if keep else [pl.squeeze(y, axis) for y in found]


lowers("kthvalue")(lambda _, x, k, axis, keep: _at_rank(x, k - 1, axis, keep))


def _median(name: str, *, skips_nan: bool) -> None:
    @lowers(name)
    def lowering(_: Call, x: Tensor, axis: int | None = None, keep: bool = False) -> Any:
        lines = pl.flatten(x) if axis is None else with_an_axis(x)
        size = lines.shape[axis or 0]
        if size == 0:
            raise RefusalError("it has no elements")
        # Sorting puts NaN last.
        numbers = pl.sum(~pl.isnan(lines), axis=axis or 0, keepdims=True)
        middle = pl.maximum(numbers - 1, 0) // 2
        rank = middle if skips_nan else pl.where(numbers < size, numbers, middle)
        found = _at_rank(lines, rank, axis or 0, keep)
        return found[0] if axis is None else found


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@lowers("searchsorted")
def search(
    call: Call,
    boundaries: Tensor,
    x: Any,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if sorter is not None:
        boundaries = pl.take_along_axis(boundaries, sorter)
    boundaries, x = (as_type(y, call.common_dtype) for y in (boundaries, x))
    return count_below(boundaries, x, inclusive=right or side == "right")


lowers("bucketize")(lambda call, x, boundaries, **settings: search(call, boundaries, x, **settings))


@lowers("_unique2")
def unique(_: Call, x: Tensor, *_wanted: bool) -> tuple[Tensor, Tensor, Tensor]:
    values, _firsts, inverse, counts = pl.unique_all(x)
    return values, inverse, counts


@lowers("_unique")
def unique_with_inverse(call: Call, x: Tensor, *_wanted: bool) -> tuple[Tensor, ...]:
    return unique(call, x)[:2]


def _as_rows(x: Tensor, axis: int) -> Tensor:
    return pl.flatten(pl.moveaxis(x, axis, 0)[..., None], 1)


@lowers("unique_dim")
def unique_slices(_: Call, x: Tensor, axis: int, *_wanted: bool) -> tuple[Tensor, ...]:
    rows = _as_rows(x, axis)
    if pl.isdtype(x.dtype, "real floating"):
        # In PyTorch a slice with a NaN equals no other, so it gets its own number as a last column.
        own = pl.arange(rows.shape[0], dtype="float64")[:, None]
        last = pl.where(pl.any(pl.isnan(rows), axis=1, keepdims=True), own, 0)
        rows = pl.concat([as_type(rows, "float64"), last], axis=1)
    firsts, numbers, counts = _core._distinct_rows(rows)
    return pl.take(x, firsts, axis=axis), numbers, counts


@lowers("unique_consecutive")
def unique_runs(
    _: Call, x: Tensor, _inverse: bool, _counts: bool, axis: int | None
) -> tuple[Tensor, ...]:
    source = pl.flatten(x) if axis is None else x
    rows = _as_rows(source, axis or 0)
    is_first = pl.any(rows != pl.roll(rows, 1, axis=0), axis=1) | (pl.arange(rows.shape[0]) == 0)
    firsts = pl.nonzero(is_first)[0]
    numbers = pl.cumulative_sum(is_first) - 1
    return (
        pl.take(source, firsts, axis=axis or 0),
        pl.reshape(numbers, x.shape) if axis is None else numbers,
        pl.segment_sum(pl.ones_like(numbers), numbers, firsts.shape[0]),
    )
