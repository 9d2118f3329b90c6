"""Spells the `_foreach` operators of optimisers out for each tensor, which then fuse as usual."""

import functools
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten


def _bound(by_tensor: Any, by_number: Any) -> Callable[..., Any]:
    return lambda x, y: (by_tensor if isinstance(y, torch.Tensor) else by_number)(x, y)


def _with_factor(operator: Any) -> Callable[..., Any]:
    return lambda x, y, z, factor=1: operator(x, y, z, value=factor)


# The rest have the names and the arguments of ATen's operators.
_FOR_ONE_TENSOR = {
    "addcdiv": _with_factor(aten.addcdiv),
    "addcmul": _with_factor(aten.addcmul),
    "maximum": _bound(aten.maximum, aten.clamp_min),
    "minimum": _bound(aten.minimum, aten.clamp_max),
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}
# These have their factors in one tensor on the CPU.
_LEFT_WHOLE = (aten._foreach_addcdiv.Tensor, aten._foreach_addcmul.Tensor)


def _for_each(operator: Any, *given: Any, **named: Any) -> list[Any]:
    """A list has an element for each tensor, and anything else serves them all."""
    count = next(len(x) for x in given if isinstance(x, list | tuple))
    lists = [x if isinstance(x, list | tuple) else [x] * count for x in given]
    return [operator(*arguments, **named) for arguments in zip(*lists, strict=True)]


def foreach_decompositions() -> dict[Any, Any]:
    table = {}
    for schema in torch._C._jit_get_all_schemas():
        name = schema.name.removeprefix("aten::_foreach_")
        if name == schema.name or schema.is_mutable:
            continue
        whole = getattr(getattr(aten, f"_foreach_{name}"), schema.overload_name or "default")
        single = _FOR_ONE_TENSOR.get(name) or getattr(aten, name, None)
        if single is not None and whole not in _LEFT_WHOLE:
            table[whole] = functools.partial(_for_each, single)
    return table
