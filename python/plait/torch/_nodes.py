"""What the nodes of an FX graph are, going by the fake values that tracing has left on them."""

import operator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

Node = Any
# The axes of a tensor, from the one with the longest stride to that with the shortest.
Order = tuple[int, ...]

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_TYPICAL_SIZE = 64


def value_of(node: Node) -> Any:
    return node.meta.get("val")


def tensors_of(node: Node) -> list[Any]:
    return [x for x in tree_leaves(value_of(node)) if isinstance(x, torch.Tensor)]


def is_tensor(node: Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def is_number(node: Node) -> bool:
    return isinstance(value_of(node), _NUMBERS)


def is_item(node: Node) -> bool:
    """Whether it picks one of the results of another node."""
    return node.op == "call_function" and node.target is operator.getitem


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.args[0])
    target = node.target
    return isinstance(target, torch._ops.OpOverload) and (
        target.is_view or target is torch.ops.aten._unsafe_view.default
    )


def estimate(size: Any) -> int:
    """Asking a symbolic size for its value would tie the graph to that."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    formula = size.node.expr
    return int(formula.subs(dict.fromkeys(formula.free_symbols, _TYPICAL_SIZE)))


def dense_order(sizes: Any, strides: Any) -> Order | None:
    """The order in which the elements fill their memory, if they do so without gaps or overlaps."""
    axes = range(len(sizes))
    if 0 in sizes:
        return tuple(axes)
    # An axis of one element keeps its place, whatever its stride.
    longest_first = iter(sorted((n for n in axes if sizes[n] != 1), key=lambda n: -strides[n]))
    order = tuple(n if sizes[n] == 1 else next(longest_first) for n in axes)
    filled = 1
    for axis in reversed(order):
        if sizes[axis] != 1 and strides[axis] != filled:
            return None
        filled *= sizes[axis]
    return order


def traced_order(fake: Any) -> Order | None:
    return dense_order([*map(estimate, fake.shape)], [*map(estimate, fake.stride())])


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))
