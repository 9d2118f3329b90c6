"""Views, and the operators that join, pad and rearrange."""

import math
from collections.abc import Sequence
from typing import Any

import plait as pl
from plait import Tensor

from .._nodes import traced_order, value_of
from .table import (
    Call,
    RefusalError,
    Sizes,
    as_type,
    cut,
    lowers,
    on_axis,
    positions,
    pull_back,
    with_an_axis,
)

# A slice without an end has one near the largest int64.
_NO_END = 2**62

lowers("alias detach lift_fresh prims::view_of")(lambda _, x: x)
lowers("prims::copy_strided")(lambda _, x, strides: x)
lowers("view.default _unsafe_view")(lambda _, x, shape: pl.reshape(x, shape))
lowers("permute")(lambda _, x, axes: pl.permute_dims(x, axes))
lowers("t")(lambda _, x: pl.permute_dims(x))
lowers("transpose.int")(lambda _, x, first, second: pl.swapaxes(with_an_axis(x), first, second))
lowers("unsqueeze")(lambda _, x, axis: pl.expand_dims(x, axis))
lowers("flip prims::rev")(lambda _, x, axes: pl.flip(with_an_axis(x), axis=axes))
lowers("repeat")(lambda _, x, counts: pl.tile(x, counts))
lowers("select.int")(lambda _, x, axis, index: x[on_axis(x, axis, index)])
lowers("diagonal.default")(lambda _, x, *where: pl.diagonal(x, *where))
lowers("split_with_sizes")(lambda _, x, sizes, axis: pl.split(x, sizes, axis))
lowers("unbind.int")(lambda _, x, axis: pl.unstack(x, axis=axis))
lowers("view_as_real")(lambda _, x: pl.stack([pl.real(x), pl.imag(x)], axis=-1))
lowers("view_as_complex")(lambda _, x: pl.complex(x[..., 0], x[..., 1]))
lowers("_conj")(lambda _, x: pl.conj(x))
lowers("_neg_view")(lambda _, x: -x)
lowers("tril")(lambda _, x, diagonal: pl.tril(x, k=diagonal))
lowers("triu")(lambda _, x, diagonal: pl.triu(x, k=diagonal))


@lowers("squeeze")
def squeeze(_: Call, x: Tensor, axes: int | Sizes | None = None) -> Tensor:
    x = with_an_axis(x)
    listed = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    return pl.squeeze(x, [axis for axis in listed if x.shape[axis] == 1])


@lowers("expand")
def expand(_: Call, x: Tensor, shape: Sizes, implicit: bool) -> Tensor:
    old = [*shape[: len(shape) - x.ndim], *x.shape]
    pairs = zip(shape, old, strict=True)
    return pl.broadcast_to(
        x, [own if type(size) is int and size < 0 else size for size, own in pairs]
    )


@lowers("prims::broadcast_in_dim")
def broadcast_in_dim(_: Call, x: Tensor, shape: Sizes, axes: Sizes) -> Tensor:
    return pl.broadcast_to(pl.expand_dims(x, sorted({*range(len(shape))} - {*axes})), shape)


def _end(end: Any) -> Any:
    return None if type(end) is int and end >= _NO_END else end


@lowers("slice.Tensor")
def slice_axis(_: Call, x: Tensor, axis: int, start: Any, end: Any, step: Any) -> Tensor:
    return cut(x, axis, start, _end(end), step)


@lowers("split.Tensor")
def split(call: Call, x: Tensor, size: int, axis: int) -> list[Tensor]:
    whole = [size] * (len(value_of(call.node)) - 1)
    return pl.split(x, [*whole, x.shape[axis] - sum(whole)], axis)


@lowers("unfold")
def unfold(_: Call, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if x.ndim == 0:
        return pl.broadcast_to(x, (size,))
    starts = pl.arange((x.shape[axis] - size) // step + 1) * step
    windows = pl.take(x, starts[:, None] + pl.arange(size), axis=axis)
    return pl.moveaxis(windows, axis % x.ndim + 1, -1)


@lowers("cat")
def concatenate(call: Call, pieces: Sequence[Tensor], axis: int) -> Tensor:
    """An empty vector may stand among pieces of any rank."""
    rank = max(x.ndim for x in pieces)
    return pl.concat([as_type(x, call.dtype) for x in pieces if x.ndim == rank], axis=axis)


def _replaced(x: Tensor, key: Any, values: Tensor) -> Tensor:
    return pl.index_put(x, key, as_type(values, x.dtype))


def _is_in_a_chain(call: Call) -> bool:
    """A lone write fuses with the work around it. Several in turn do better in one buffer."""
    neighbours = [call.node.args[0], *(x for x in call.node.users if x.args[:1] == (call.node,))]
    return any(getattr(x, "target", None) == call.node.target for x in neighbours)


@lowers("slice_scatter")
def slice_scatter(
    call: Call, x: Tensor, values: Tensor, axis: int, start: Any, end: Any, step: Any
) -> Tensor:
    if step != 1 or _is_in_a_chain(call):
        return _replaced(x, on_axis(x, axis, slice(start, _end(end), step)), values)
    before = cut(x, axis, None, start or 0)
    after = cut(x, axis, before.shape[axis] + values.shape[axis])
    return pl.concat([before, as_type(values, x.dtype), after], axis=axis)


@lowers("select_scatter")
def select_scatter(call: Call, x: Tensor, values: Tensor, axis: int, index: int) -> Tensor:
    if _is_in_a_chain(call):
        return _replaced(x, on_axis(x, axis, index), values)
    is_chosen = positions(x, axis) == (index if index >= 0 else index + x.shape[axis])
    return pl.where(is_chosen, pl.expand_dims(as_type(values, x.dtype), axis % x.ndim), x)


@lowers("diagonal_scatter")
def diagonal_scatter(_: Call, x: Tensor, values: Tensor, offset: int, *axes: int) -> Tensor:
    steps = pl.arange(values.shape[-1])
    key = (..., steps + max(-offset, 0), steps + max(offset, 0))
    return pl.moveaxis(_replaced(pl.moveaxis(x, axes, (-2, -1)), key, values), (-2, -1), axes)


def _in_storage(
    call: Call, x: Tensor, shape: Sizes, strides: Sizes, offset: Any
) -> tuple[Any, ...]:
    """`x` in the order of its memory, that order, and the positions that the view shows."""
    source = call.node.args[0]
    fake = value_of(source)
    order = traced_order(fake)
    is_whole = fake._base is None and fake.storage_offset() == 0
    # An argument's place in its storage may differ from call to call.
    if order is None or not is_whole or (source.op == "placeholder" and offset is not None):
        raise RefusalError("it reaches into the storage around its operand")
    places = pl.full((), offset or 0, dtype="int64")
    for size, stride in zip(shape, strides, strict=True):
        places = places[..., None] + pl.arange(size) * stride
    return pl.permute_dims(x, order), order, places


@lowers("as_strided_copy")
def as_strided_copy(call: Call, x: Tensor, *view: Any) -> Tensor:
    stored, _, places = _in_storage(call, x, *view)
    return pl.take(stored, places)


@lowers("as_strided_scatter")
def as_strided_scatter(call: Call, x: Tensor, values: Tensor, *view: Any) -> Tensor:
    stored, order, places = _in_storage(call, x, *view)
    written = pl.reshape(_replaced(pl.flatten(stored), places, values), stored.shape)
    return pl.moveaxis(written, range(x.ndim), order)


def _pairs(widths: Sizes) -> list[tuple[int, int]]:
    """PyTorch starts with the last axis."""
    return [(widths[n], widths[n + 1]) for n in range(0, len(widths), 2)][::-1]


@lowers("constant_pad_nd")
def pad(call: Call, x: Tensor, widths: Sizes, value: Any) -> Tensor:
    return pl.pad(x, _pairs(widths), value=as_type(value, call.dtype))


@lowers("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def replicate_backward(_: Call, gradient: Tensor, x: Tensor, widths: Sizes) -> Tensor:
    def replicate(y: Tensor) -> Tensor:
        for axis, (before, after) in enumerate(_pairs(widths), start=-len(widths) // 2):
            size = y.shape[axis]
            y = pl.take(y, pl.clip(pl.arange(-before, size + after), 0, size - 1), axis=axis)
        return y

    return pull_back(replicate, x, gradient)


@lowers("resize")
def resize(call: Call, x: Tensor, shape: Sizes) -> Tensor:
    if not value_of(call.node.args[0]).is_contiguous() or math.prod(shape) > x.size:
        raise RefusalError("it reaches into the storage around its operand")
    return pl.reshape(pl.flatten(x)[: math.prod(shape)], shape)
