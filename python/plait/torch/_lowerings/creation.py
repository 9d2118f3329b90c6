"""Tensors from nothing. An uninitialised one holds zeros."""

import math
from typing import Any

import plait as pl
from plait import Tensor

from .table import Call, Sizes, as_type, lowers


@lowers("full")
def full(call: Call, shape: Sizes, value: Any) -> Tensor:
    is_cut = call.dtype.startswith(("int", "uint")) and isinstance(value, float)
    scalar = as_type(as_type(value, "float64"), call.dtype) if is_cut else value
    return pl.broadcast_to(as_type(scalar, call.dtype), shape)


lowers("scalar_tensor")(lambda call, value: full(call, (), value))
lowers("full_like fill")(lambda call, x, value: full(call, x.shape, value))
lowers("zeros empty empty_strided empty_permuted")(lambda call, shape, *_: full(call, shape, 0))
lowers("_efficientzerotensor")(lambda call, shape: full(call, shape, 0))
lowers("ones")(lambda call, shape: full(call, shape, 1))
lowers("zeros_like empty_like zero")(lambda call, x: full(call, x.shape, 0))
lowers("ones_like")(lambda call, x: full(call, x.shape, 1))
lowers("new_zeros new_empty new_empty_strided")(lambda call, _, shape, *__: full(call, shape, 0))
lowers("new_ones")(lambda call, _, shape: full(call, shape, 1))
lowers("new_full")(lambda call, _, shape, value: full(call, shape, value))


@lowers("arange")
def arange(call: Call, *bounds: Any) -> Tensor:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if all(isinstance(x, int) for x in bounds):
        return pl.arange(*(x + 0 for x in (start, stop, step)))  # Bools become integers.
    if call.dtype.startswith(("int", "uint")):
        start, step = int(start), int(step)
    count = call.node.meta["val"].shape[0]
    if not isinstance(count, int):
        count = math.ceil((stop - start) / step)
    return pl.arange(count, dtype="float64") * step + start


@lowers("prims::iota")
def iota(_: Call, count: int, start: int, step: int, requires_grad: bool) -> Tensor:
    return pl.arange(count) * step + start
