"""`embedding_bag`, which looks rows up and reduces each run of them."""

import math
from typing import Any

import plait as pl
from plait import Tensor

from .._nodes import tensors_of
from .indexing import without_wrapping
from .table import Call, RefusalError, as_type, lowers, wide

SUM, MEAN, MAX = range(3)


class _Bags:
    """The bag of each index. Those for padding land in an extra one."""

    def __init__(self, indices: Tensor, offsets: Tensor, count: int, padding: int) -> None:
        self.count = count
        self.positions = pl.arange(indices.shape[0])
        self.unpadded = pl.searchsorted(as_type(offsets, "int64"), self.positions, side="right") - 1
        self.owners = pl.where(indices == padding, count, self.unpadded)
        self.sizes = self.reduce(pl.ones_like(self.positions), "add", 0)

    def reduce(self, rows: Tensor, how: str, start: Any) -> Tensor:
        blank = pl.full((self.count + 1, *rows.shape[1:]), start, dtype=rows.dtype)
        if how == "add":
            return pl.index_put(blank, self.owners, rows, accumulate=True)[: self.count]
        places = pl.broadcast_to(self.owners[:, None], rows.shape)
        return pl.put_along_axis(blank, places, rows, axis=0, reduce=how)[: self.count]

    def spread(self, per_bag: Tensor) -> Tensor:
        return pl.take(_with_a_zero_row(per_bag), self.owners, axis=0)

    def winners(self, rows: Tensor) -> Tensor:
        """Where each bag's first maximum is. As in PyTorch, a NaN wins only in the first row."""
        places = pl.broadcast_to(self.positions[:, None], rows.shape)
        nowhere = as_type(rows.shape[0], "int64")
        is_first = places == self.spread(self.reduce(places, "min", nowhere))
        keys = pl.where(pl.isnan(rows), pl.where(is_first, math.inf, -math.inf), rows)
        is_best = keys == self.spread(self.reduce(keys, "max", -math.inf))
        return self.reduce(pl.where(is_best, places, nowhere), "min", nowhere)


def _with_a_zero_row(x: Tensor) -> Tensor:
    return pl.concat([x, pl.zeros((1, *x.shape[1:]), dtype=x.dtype)])


@lowers("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    call: Call,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _by_frequency: bool,
    mode: int,
    _is_sparse: bool,
    factors: Tensor | None,
    has_last_offset: bool,
    padding: int,
) -> tuple[Any, ...]:
    """The result, and for the backward pass each index's bag, the sizes and the largest rows."""
    ends = pl.concat([as_type(offsets, "int64"), pl.full((1,), indices.shape[0])])
    call.require((ends[0] == 0) & (pl.diff(ends) >= 0), "the offsets must rise from 0 to the end")
    count = offsets.shape[0] - int(has_last_offset)
    bags = _Bags(indices, offsets[:count], count, padding)
    numbers = without_wrapping(indices, weight.shape[0])
    rows = wide(pl.take(weight, numbers, axis=0))
    if mode == MAX:
        winners = bags.winners(rows)
        result = pl.take_along_axis(_with_a_zero_row(rows), winners, axis=0)
        largest = pl.take(_with_a_zero_row(numbers), winners, axis=0)
    else:
        result = bags.reduce(rows if factors is None else rows * wide(factors)[:, None], "add", 0)
        largest = bags.sizes
    if mode == MEAN:
        result = result / as_type(pl.maximum(bags.sizes, 1), result.dtype)[:, None]
    # Some of PyTorch's kernels have a size for the last offset too.
    is_longer = (
        has_last_offset and tensors_of(call.node)[2].shape[0] != tensors_of(call.node)[0].shape[0]
    )
    sizes = _with_a_zero_row(bags.sizes) if is_longer else bags.sizes
    return result, bags.unpadded, sizes, largest if mode == MAX else sizes


@lowers("_embedding_bag_backward")
def embedding_bag_backward(
    _: Call, gradient: Tensor, indices: Tensor, offsets: Tensor, *rest: Any
) -> Tensor:
    largest, rows, by_frequency, mode, _is_sparse, factors, padding = rest[2:]
    if by_frequency:
        raise RefusalError("it scales by frequency")
    gradient, count = wide(gradient), gradient.shape[0]
    bags = _Bags(indices, offsets[:count], count, padding)
    blank = pl.zeros((rows, gradient.shape[1]), dtype=gradient.dtype)
    sizes = bags.sizes[:, None]
    if mode == MAX:
        terms, places = (pl.where(sizes > 0, x, 0) for x in (gradient, as_type(largest, "int64")))
        return pl.put_along_axis(blank, places, terms, axis=0, reduce="add")
    if mode == MEAN:
        gradient = gradient / as_type(pl.maximum(sizes, 1), gradient.dtype)
    terms = bags.spread(gradient) * (1 if factors is None else wide(factors)[:, None])
    return pl.index_put(blank, indices, terms, accumulate=True)


@lowers("_embedding_bag_per_sample_weights_backward")
def factors_backward(
    _: Call, gradient: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, *rest: Any
) -> Tensor:
    count = gradient.shape[0]
    bags = _Bags(indices, offsets[:count], count, padding=rest[-1])
    products = pl.sum(bags.spread(wide(gradient)) * wide(pl.take(weight, indices, axis=0)), axis=1)
    return pl.where(bags.owners < count, products, 0)
