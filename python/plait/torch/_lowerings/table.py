"""The table of lowerings, and what they share.

A lowering takes a Call, and then the operator's arguments with their defaults filled in, less those
that only say where and how the result is stored. What it returns is converted to the traced types.
Sizes may be symbolic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

import plait as pl
from plait import Tensor

from .._draws import operator_of
from .._nodes import Node, is_item, tensors_of, value_of

Lowering = Callable[..., Any]
Function = TypeVar("Function", bound=Lowering)
Sizes = Sequence[int]
# The message of an error, and the bool that must be true to avoid it.
Check = tuple[str, Tensor]

_TYPE_NAMES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
    float16 bfloat16 float32 float64 complex64 complex128"""
TYPES = {getattr(torch, name): name for name in _TYPE_NAMES.split()}

_table: dict[str, Lowering] = {}


class RefusalError(Exception):
    """Plait has the operator, but not for these arguments."""


@dataclass
class Call:
    node: Node
    # The seed of a random operator.
    seed: Tensor | None
    # What must hold for the graph's results to count. `require` adds to it.
    checks: list[Check]

    def key(self) -> Tensor:
        if self.seed is None:
            raise RefusalError("it has no seed")
        return pl.random.key(self.seed)

    def require(self, condition: Tensor | bool, complaint: str) -> None:
        """Makes the call fail unless the condition is true everywhere, as eager mode would."""
        if condition is not True:
            message = f"{operator_of(self.node)}: {complaint}"
            self.checks.append((message, pl.all(as_type(condition, bool))))

    @property
    def dtype(self) -> str:
        """The element type of the first result."""
        return TYPES[tensors_of(self.node)[0].dtype]

    @property
    def wide_dtype(self) -> str:
        """What PyTorch computes that result in."""
        return str(wide_type(self.dtype))

    @property
    def common_dtype(self) -> str:
        """What PyTorch promotes the first two operands to."""
        fakes = [value_of(x) if isinstance(x, torch.fx.Node) else x for x in self.node.args[:2]]
        # Only the kind of a number counts, and asking for its value would tie the graph to it.
        kinds = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
        return TYPES[torch.result_type(*(kinds.get(type(x), x) for x in fakes))]

    def wants(self, result: int) -> bool:
        return any(is_item(x) and x.args[1] == result and x.users for x in self.node.users)


def lowers(names: str) -> Callable[[Function], Function]:
    """Each name is an operator with all its overloads, or one overload. It is ATen's by default."""

    def add(lowering: Function) -> Function:
        for name in names.split():
            _table[name if "::" in name else f"aten::{name}"] = lowering
        return lowering

    return add


def find_lowering(operator: Any) -> Lowering | None:
    if not isinstance(operator, torch._ops.OpOverload) or operator._schema.is_mutable:
        return None
    name = operator._schema.name
    return _table.get(f"{name}.{operator._overloadname}") or _table.get(name)


def wide_type(dtype: Any) -> Any:
    return "float32" if str(dtype) in ("float16", "bfloat16") else dtype


def wide(x: Tensor) -> Tensor:
    return as_type(x, wide_type(x.dtype))


def as_type(x: Any, dtype: Any) -> Tensor:
    """Converts a tensor or a number."""
    if not isinstance(x, Tensor):
        return pl.full((), x, dtype=dtype)
    # A packed weight is borrowed memory, which `copy=True` would compute and copy on the spot.
    return pl.astype(x, dtype, copy=False)


def with_an_axis(x: Tensor) -> Tensor:
    """PyTorch lets axis 0 name the one element of a tensor of rank 0."""
    return pl.reshape(x, (1,)) if x.ndim == 0 else x


def on_axis(x: Tensor, axis: int, entry: Any) -> tuple[Any, ...]:
    """The subscript that applies `entry` to one axis."""
    return (*[slice(None)] * (axis % x.ndim), entry)


def cut(x: Tensor, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Tensor:
    return x[on_axis(x, axis, slice(start, stop, step))]


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """The vector, ready to broadcast against that axis of a tensor."""
    return pl.reshape(vector, (vector.shape[0], *[1] * (rank - 1 - axis % rank)))


def per_axis(values: int | Sizes, axes: int) -> list[int]:
    """PyTorch lets one number stand for all spatial axes."""
    listed = [values] if isinstance(values, int) else values
    return [int(value) for value in listed] * (axes // len(listed))


def positions(x: Tensor, axis: int) -> Tensor:
    return along(pl.arange(x.shape[axis]), axis, x.ndim)


def pull_back(function: Callable[[Tensor], Tensor], x: Tensor, cotangent: Tensor) -> Tensor:
    """PyTorch's backward operators are what Plait derives from the forward ones."""
    result, pull = pl.vjp(function, x)
    gradient: Tensor = pull(as_type(cotangent, result.dtype))[0]
    return gradient
