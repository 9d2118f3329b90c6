"""Writes back only those elements of an input that the program wrote.

AOTAutograd has a graph return the new value of each input that it mutates, and copies that whole
over the input. That would undo what other threads wrote to its other elements meanwhile. So where
the new value keeps some old elements, the writes are made here, after all of the graph's reads and
checks. AOTAutograd then gets the input's own memory back, which it need not copy.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._prims_common import clone_preserve_strides

from .._core import ArgumentError
from ._nodes import Node, is_item, is_view, value_of

aten = torch.ops.aten

_VIEW_OF_SCATTER = {
    aten.select_scatter.default: aten.select.int,
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
_IDENTITIES = (
    aten.clone.default,
    aten.alias.default,
    aten.detach.default,
    torch.ops.prims.copy_strided.default,
)
# The operands of these start with the tensor, an axis and the indices along it.
_ALONG_AN_AXIS = re.compile(r"aten\.(index_(add|copy|reduce)|scatter(_add|_reduce)?)\.")
# In place, these operators leave some elements of their first operand alone.
_PARTIAL = re.compile(r"aten\.\w*(scatter|index_|put|masked_|fill_diag|tri[lu]|embedding_renorm)")
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# Each entry is a view operator, and its arguments after the tensor.
_Views = tuple[tuple[Any, tuple[Any, ...]], ...]


class _Write(NamedTuple):
    """An operator in place, on a view of an input. The arguments follow that view."""

    views: _Views
    operator: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def _kept_operands(node: Node) -> Sequence[Any]:
    """The operands whose elements may reach the result without having been written."""
    name = str(node.target)
    if is_view(node) or is_item(node) or node.target in _IDENTITIES or _PARTIAL.match(name):
        return tuple(node.args[:1])
    if name.startswith("aten.where."):
        return tuple(node.args[1:])
    if node.target is aten.copy.default:
        # A decomposition gives its result other strides this way.
        return node.args[1:2] if "empty" in str(node.args[0].target) else ()
    # Nothing says which elements a custom operator or a branch writes.
    return () if name.startswith(("aten.", "prims.")) else node.all_input_nodes


def _keepers_of(source: Node) -> set[Node]:
    """The nodes that may hold unwritten elements of this input."""
    found, pending = {source}, [source]
    while pending:
        node = pending.pop()
        for user in node.users:
            if user not in found and any(x is node for x in _kept_operands(user)):
                found.add(user)
                pending.append(user)
    return found


def _arguments_from(node: Node, first: int) -> tuple[Any, ...]:
    rest = node.target._schema.arguments[len(node.args) :]
    return (*node.args, *(node.kwargs.get(x.name, x.default_value) for x in rest))[first:]


def _can_be_replayed(node: Node) -> bool:
    """Whether its form in place can fail only by an index out of range."""
    if node.target is aten.index_put.default:
        indices = node.args[1]
        if not any(x and value_of(x).dtype in (torch.bool, torch.uint8) for x in indices):
            return True
        return len(indices) == 1 and value_of(node.args[2]).ndim == 0
    return node.target is aten.masked_fill.Scalar or bool(_ALONG_AN_AXIS.match(str(node.target)))


def _find_writes(
    node: Node, views: _Views, is_old: Callable[[Node], bool], keepers: set[Node]
) -> list[_Write] | None:
    """The writes that turn the old value of a view into `node`, or None if they are unknown."""
    last_first: list[_Write] = []
    while not is_old(node):
        if node not in keepers:
            last_first.append(_Write(views, aten.copy_.default, (node,), {}))
            break
        if node.target in _VIEW_OF_SCATTER:
            inner = _find_writes_to_view(node, views, keepers)
            if inner is None:
                return None
            last_first += reversed(inner)
        elif _can_be_replayed(node):
            _, name, overload = str(node.target).split(".")
            in_place = getattr(getattr(aten, f"{name}_"), overload)
            last_first.append(_Write(views, in_place, node.args[1:], dict(node.kwargs)))
        elif node.target not in _IDENTITIES:
            return None
        node = node.args[0]
    return last_first[::-1]


def _find_writes_to_view(scatter: Node, views: _Views, keepers: set[Node]) -> list[_Write] | None:
    view, place = _VIEW_OF_SCATTER[scatter.target], _arguments_from(scatter, 2)

    def is_old(node: Node) -> bool:
        return node.target is view and _arguments_from(node, 0) == (scatter.args[0], *place)

    return _find_writes(scatter.args[1], (*views, (view, place)), is_old, keepers)


def _check_indices(target: Any, operator: Any, arguments: Sequence[Any]) -> None:
    """PyTorch would notice a bad index only after it had made some of the writes."""
    wraps = operator is aten.index_put_.default
    if wraps:
        indices = {n: x for n, x in enumerate(arguments[0]) if x is not None}
    elif len(arguments) > 2:
        indices = {arguments[0]: arguments[1]}
    else:
        return
    if any(x.numel() == 0 or x.dtype in (torch.bool, torch.uint8) for x in indices.values()):
        return
    for axis, positions in indices.items():
        size = target.shape[axis] if target.ndim else 1
        for index in map(int, torch.aminmax(positions)):
            if not (-size if wraps else 0) <= index < size:
                raise ArgumentError(f"index {index} is out of range for an axis of size {size}")


def _bits(tensor: Any) -> Any:
    """The elements as integers, along a last axis, so that NaN equals itself and -0 is not 0."""
    tensor = tensor.resolve_conj().resolve_neg()
    parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor.unsqueeze(-1)
    return parts.view(_INTEGERS[parts.itemsize])


def _write_changes(target: Any, old: Any, new: Any) -> None:
    changed = (_bits(old) != _bits(new)).any(-1)
    if not target.is_floating_point() and not target.is_complex():
        # PyTorch cannot index the wider unsigned types.
        target, new = (x.view(_INTEGERS[x.itemsize]) for x in (target, new))
    target[changed] = new[changed]


def return_mutations(graph: Any) -> dict[int, int]:
    """Has a backward graph return its inputs' new values last, where it would copy them itself.

    The result has the position of each mutated input, and that of the output for it.
    """
    inputs, output = graph.find_nodes(op="placeholder"), graph.output_node()
    updates = {}
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, new = node.args[:2]
        if target in inputs and not node.users:
            updates[inputs.index(target)] = len(output.args[0])
            output.args = ((*output.args[0], new),)
            graph.erase_node(node)
    return updates


class WriteBack:
    """Takes the partial writes out of a graph, and makes them after each run of it.

    A chain of scatters on an input is replayed in place, and costs only what it writes. If the
    graph reads what it has written, as with a static KV cache, the input is donated to the program
    instead, where that can be done. In any other case the graph runs on a snapshot of the input,
    and the elements that changed are written.
    """

    def __init__(self, graph: Any, updates: Mapping[int, int], *, may_donate: bool) -> None:
        """`updates` has the position of each mutated input, and that of the output for it.

        With `may_donate`, the caller makes sure that no other input overlaps a mutated one.
        """
        inputs, output = graph.find_nodes(op="placeholder"), graph.output_node()
        results = list(output.args[0])
        self._result_count = len(results)
        self._updates: dict[int, int] = {}
        self._writes: list[tuple[int, _Write]] = []
        self._compared: list[int] = []
        replayed: set[Node] = set()
        new_states: dict[int, Node] = {}
        for position, result in updates.items():
            source = inputs[position]
            keepers = _keepers_of(source)
            if results[result] not in keepers or value_of(source).layout != torch.strided:
                continue
            self._updates[position] = result
            writes = _find_writes(results[result], (), {source}.__contains__, keepers)
            if writes is None:
                self._compared.append(position)
            else:
                self._writes += [(position, write) for write in writes]
                new_states[position], results[result] = results[result], None
                replayed |= keepers - {source}
        self._operands: list[Node] = []
        fx.map_arg([write for _, write in self._writes], self._operands.append)
        was_read = {node for node in replayed if node.users}
        output.args = ((*results, *self._operands),)
        for node in reversed(graph.nodes):
            if node in was_read and not node.users and _is_link(node):
                graph.erase_node(node)
        self._donated: list[int] = []
        # A write that is left to be replayed could fail after the donated ones have been made.
        states = {n: _if_still_read(node, output) for n, node in new_states.items()}
        if may_donate and not self._compared and all(states.values()):
            for position, node in states.items():
                self._donate(inputs[position], position, node, output)

    def _donate(self, source: Node, position: int, new_state: Any, output: Node) -> None:
        source.meta = {**source.meta, "plait_old_state": position}
        new_state.meta = {**new_state.meta, "plait_new_state": position}
        results = list(output.args[0])
        results[self._updates[position]] = new_state
        output.args = (tuple(results),)
        self._donated.append(position)

    def run(self, graph: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        if not self._updates:
            return graph(*arguments)
        targets = {n: arguments[n].detach() for n in self._updates}
        snapshots = {n: clone_preserve_strides(targets[n]) for n in self._compared}
        results = list(graph(*(snapshots.get(n, x) for n, x in enumerate(arguments))))
        written = {
            n
            for n in self._donated
            if results[self._updates[n]].data_ptr() == targets[n].data_ptr()
        }
        operands = results[self._result_count :]
        for operator, view, given, named in self._bind(targets, operands, written):
            operator(view, *given, **named)
        for position, old in snapshots.items():
            _write_changes(targets[position], old, results[self._updates[position]])
        for position, result in self._updates.items():
            results[result] = targets[position]
        return results[: self._result_count]

    def _bind(
        self, targets: dict[int, Any], operands: Sequence[Any], written: set[int]
    ) -> list[tuple[Any, ...]]:
        """The calls to make. Each has been checked, and none reads what another writes."""

        def detached(x: Any) -> Any:
            is_shared = isinstance(x, torch.Tensor) and any(
                torch._C._is_alias_of(x, target) for target in targets.values()
            )
            return x.clone() if is_shared else x

        values = dict(zip(self._operands, map(detached, operands), strict=True))
        calls = []
        for position, write in self._writes:
            if position in written:
                continue
            views, operator, given, named = fx.map_arg(tuple(write), values.__getitem__)
            view = targets[position]
            for take_view, place in views:
                view = take_view(view, *place)
            _check_indices(view, operator, given)
            calls.append((operator, view, given, named))
        return calls


def _if_still_read(new_state: Node, output: Node) -> Node | None:
    """The node itself, if the graph still computes it and does not return it."""
    is_read = not new_state._erased and not is_view(new_state) and output not in new_state.users
    return new_state if is_read else None


def _is_link(node: Node) -> bool:
    """Whether a chain of scatters may hold it. Such a node has no effect besides its result."""
    is_listed = node.target in _VIEW_OF_SCATTER or node.target in _IDENTITIES
    return is_listed or is_view(node) or _can_be_replayed(node)
