"""Lookups and scatters."""

from collections.abc import Sequence
from typing import Any

import plait as pl
from plait import Tensor

from .table import (
    Call,
    Sizes,
    along,
    as_type,
    lowers,
    on_axis,
    pull_back,
    wide,
    with_an_axis,
)

Indices = Sequence[Tensor | None]

_REDUCTIONS = {"sum": "add", "prod": "multiply", "amax": "max", "amin": "min", None: "assign"}

lowers("embedding")(lambda _, weight, indices, *__: pl.embedding(indices, weight))
lowers("masked_select")(lambda _, x, mask: pl.masked_select(x, mask))
lowers("take")(lambda _, x, indices: pl.take(x, indices))


def without_wrapping(indices: Tensor, size: int) -> Tensor:
    """Moves a negative index out of range, where Plait would count it from the end."""
    indices = as_type(with_an_axis(indices), "int64")
    return pl.where(indices < 0, indices - size, indices)


def _key(indices: Indices) -> tuple[Any, ...]:
    def entry(index: Tensor | None) -> Any:
        if index is None:
            return slice(None)
        return as_type(index, bool) if index.dtype == pl.uint8 else index

    return tuple(map(entry, indices))


def _corner(x: Tensor, shape: Sequence[int], axis: int | None = None) -> tuple[slice, ...]:
    """The indices of a gather or a scatter may be smaller than its other operands."""
    whole = None if axis is None else axis % x.ndim
    return tuple(slice(None if n == whole else size) for n, size in enumerate(shape))


@lowers("index.Tensor _unsafe_index.Tensor")
def index(_: Call, x: Tensor, indices: Indices) -> Tensor:
    return x[_key(indices)]


@lowers("index_put _unsafe_index_put")
def index_put(_: Call, x: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Tensor:
    key, values = _key(indices), as_type(values, x.dtype)
    mask = key[0] if len(key) == 1 and key[0].dtype == pl.bool else None
    if mask is not None and values.ndim == 0:
        mask = pl.expand_dims(mask, range(mask.ndim, x.ndim))
        return pl.where(mask, x + values if accumulate else values, x)
    return pl.index_put(x, key, values, accumulate=accumulate)


@lowers("index_select")
def index_select(_: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    x = with_an_axis(x)
    return pl.take(x, without_wrapping(indices, x.shape[axis]), axis=axis)


@lowers("gather")
def gather(_: Call, x: Tensor, axis: int, indices: Tensor, sparse_grad: bool) -> Tensor:
    x = with_an_axis(x)
    indices = without_wrapping(indices, x.shape[axis])
    return pl.take_along_axis(x[_corner(x, indices.shape, axis)], indices, axis=axis)


@lowers("scatter scatter_reduce")
def scatter(
    _: Call,
    x: Tensor,
    axis: int,
    indices: Tensor,
    values: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if indices.size == 0:
        return x
    x, values = with_an_axis(x), as_type(values, x.dtype)
    indices = without_wrapping(indices, x.shape[axis])
    values = values[_corner(values, indices.shape)] if values.ndim else values
    corner, mode = _corner(x, indices.shape, axis), _REDUCTIONS.get(reduce, str(reduce))
    written = pl.put_along_axis(
        x[corner], indices, values, axis=axis, reduce=mode, include_self=include_self
    )
    return pl.index_put(x, corner, written)


lowers("scatter_add")(lambda call, x, axis, indices, y: scatter(call, x, axis, indices, y, "sum"))


@lowers("index_reduce")
def index_reduce(
    call: Call,
    x: Tensor,
    axis: int,
    indices: Tensor,
    values: Tensor,
    reduce: str,
    include_self: bool,
) -> Tensor:
    values = with_an_axis(values)
    spread = pl.broadcast_to(along(with_an_axis(indices), axis, values.ndim), values.shape)
    return scatter(call, x, axis, spread, values, reduce, include_self)


@lowers("index_add index_copy")
def index_add(
    _: Call, x: Tensor, axis: int, indices: Tensor, values: Tensor, alpha: Any = None
) -> Tensor:
    """Only `index_add` has an `alpha`."""
    x = with_an_axis(x)
    key = on_axis(x, axis, without_wrapping(indices, x.shape[axis]))
    scaled = values if alpha is None or alpha == 1 else as_type(wide(values) * alpha, x.dtype)
    return pl.index_put(x, key, scaled, accumulate=alpha is not None)


@lowers("put")
def put(_: Call, x: Tensor, indices: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    flat = pl.index_put(
        pl.flatten(x), pl.flatten(indices), pl.flatten(values), accumulate=accumulate
    )
    return pl.reshape(flat, x.shape)


@lowers("masked_scatter")
def masked_scatter(_: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = pl.broadcast_arrays(x, mask)
    return pl.masked_scatter(x, mask, source)


@lowers("masked_scatter_backward")
def masked_scatter_backward(call: Call, gradient: Tensor, mask: Tensor, shape: Sizes) -> Tensor:
    source = pl.zeros(shape, dtype=gradient.dtype)
    return pull_back(lambda x: masked_scatter(call, gradient, mask, x), source, gradient)


@lowers("embedding_dense_backward")
def embedding_backward(
    _: Call, gradient: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool
) -> Tensor:
    gradient = wide(gradient)
    if by_frequency:
        counts = pl.index_put(pl.zeros((rows,), dtype=gradient.dtype), indices, 1, accumulate=True)
        gradient = gradient / counts[indices][..., None]
    if padding >= 0:
        gradient = pl.where(indices[..., None] == padding, 0, gradient)
    zeros = pl.zeros((rows, gradient.shape[-1]), dtype=gradient.dtype)
    return pl.index_put(zeros, indices, gradient, accumulate=True)


@lowers("nonzero")
def nonzero(_: Call, x: Tensor) -> Tensor:
    return pl.stack(pl.nonzero(with_an_axis(x)), axis=1)[:, : x.ndim]


@lowers("nonzero_static")
def nonzero_static(_: Call, x: Tensor, size: int, fill_value: int) -> Tensor:
    is_set = pl.flatten(x) != 0
    # The other elements all land in an extra first slot.
    slots = pl.where(is_set, pl.cumulative_sum(is_set), 0)
    slots = pl.where(slots > size, 0, slots)
    rest = pl.index_put(pl.full((size + 1,), -1), slots, pl.arange(is_set.shape[0]))[1:]
    is_found = rest >= 0
    coordinates: list[Tensor] = []
    for extent in reversed(x.shape):
        coordinates.insert(0, pl.where(is_found, rest % extent, fill_value))
        rest = rest // extent
    return pl.stack(coordinates, axis=1)


@lowers("repeat_interleave.Tensor")
def repeat_interleave(call: Call, counts: Tensor, output_size: int | None) -> Tensor:
    if output_size is not None:
        call.require(counts >= 0, "a count is negative")
        call.require(pl.sum(counts) == output_size, "the counts do not add up to `output_size`")
        found = pl.searchsorted(pl.cumulative_sum(counts), pl.arange(output_size), side="right")
        return pl.minimum(found, counts.shape[0] - 1)
    return pl.repeat(pl.arange(counts.shape[0]), counts)
