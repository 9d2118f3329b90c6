"""Walks a graph, and holds the result of each lowering to what tracing has found."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

import plait as pl
from plait import Tensor

from .._branches import Branches
from .._draws import SEED, operator_of
from .._nodes import Node, is_item, is_number, is_view, tensors_of, traced_order, value_of
from .table import TYPES, Call, Check, RefusalError, as_type, find_lowering

_ON_SIZES = {
    **{x: x for x in (operator.add, operator.sub, operator.mul, operator.neg)},
    **{x: x for x in (operator.floordiv, operator.mod)},
    torch.sym_max: max,
    torch.sym_min: min,
    torch.sym_sum: sum,
    torch.ops.aten.sym_size.int: lambda x, axis: x.shape[axis],
    torch.ops.aten.sym_numel.default: lambda x: x.size,
}
_ABOUT_STORAGE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_KEEPING_STORAGE = (
    "aten.copy.",
    *(f"aten.{view}_scatter." for view in ("select", "slice", "diagonal", "as_strided")),
)


class NodeRefusedError(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node, self.reason = node, reason


def why_not_lowered(node: Node) -> str | None:
    """The reason to refuse a node, as far as can be told without lowering it."""
    if "plait_refusal" in node.meta:
        return str(node.meta["plait_refusal"])
    if is_number(node):
        is_size = isinstance(value_of(node), torch.SymInt) and node.target in _ON_SIZES
        return _why_not_held(node.all_input_nodes) if is_size else "it gives a Python number"
    if isinstance(node.target, Branches):
        if reason := _why_not_whole(node.target):
            return reason
    elif find_lowering(operator_of(node)) is None:
        return "Plait has no such operator"
    if not tensors_of(node):
        return "Plait has no such operator"
    device = tensors_of(node)[0].device
    if any(x.device != device and x.ndim > 0 for y in node.all_input_nodes for x in tensors_of(y)):
        return "its operands are on several devices"
    if not is_view(node) and not _fills_its_storage(node) and _is_read_as_storage(node):
        return "the storage around its result is read"
    if any(is_item(x) and is_number(x) and x.users for x in node.users):
        return "it gives a Python number"
    if node.kwargs.get("pin_memory"):
        return "its result is pinned"
    return _why_not_held([node, *node.all_input_nodes])


def _why_not_whole(branches: Branches) -> str | None:
    """The reason why some node of the branches needs PyTorch."""
    for node in (node for module in branches.modules for node in module.graph.nodes):
        if node.op == "get_attr" and not node.users:
            continue
        if node.op == "get_attr" or "as_strided" in str(node.target):
            return "a branch reads a constant tensor, or storage"
        if node.op == "call_function" and not is_item(node) and (reason := why_not_lowered(node)):
            return f"a branch has {operator_of(node)}: {reason}"
    return None


def _keeps_storage(node: Node) -> bool:
    """Whether its result has the place of its first operand, in a copy of that one's storage."""
    return str(node.target).startswith(_KEEPING_STORAGE)


def _fills_its_storage(node: Node) -> bool:
    """An argument's place in its storage may differ from call to call."""
    while _keeps_storage(node):
        node = node.args[0]
    is_fresh = node.op == "call_function" and not is_view(node)
    return is_fresh and all(traced_order(x) is not None for x in tensors_of(node))


def _is_read_as_storage(node: Node) -> bool:
    pending = [node]
    while pending:
        source = pending.pop()
        readers = [user for user in source.users if user.args[:1] == (source,)]
        if any("as_strided" in str(reader.target) for reader in readers):
            return True
        pending += [reader for reader in readers if is_view(reader) or _keeps_storage(reader)]
    return False


def _why_not_held(nodes: Sequence[Node]) -> str | None:
    for node in nodes:
        if value_of(node) is None:
            return "one of its operands is neither a tensor nor a number"
        for tensor in tensors_of(node):
            if tensor.dtype not in TYPES:
                return f"Plait does not take {tensor.dtype} from PyTorch"
            if tensor.layout != torch.strided or tensor.is_nested:
                return "Plait takes only dense tensors"
            if tensor.device.type not in ("cpu", "cuda"):
                return f"Plait has no device {tensor.device.type}"
    return None


def translate(graph: Any, arguments: Sequence[Any]) -> tuple[list[Tensor], list[Check]]:
    values = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
    checks: list[Check] = []
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        given, named = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if is_item(node):
            values[node] = given[0][given[1]]
        elif is_number(node):
            values[node] = _ON_SIZES[node.target](*given)
        else:
            values[node] = _lower(Call(node, named.get(SEED), checks), given, named)
    return list(fx.map_arg(graph.output_node().args[0], values.__getitem__)), checks


def _choose(branches: Branches, condition: Tensor, *operands: Any) -> Any:
    def run(module: Any) -> list[Tensor]:
        results, checks = translate(module.graph, operands)
        if checks:
            raise RefusalError("a branch must check its operands")
        return results

    if_true, if_false = (functools.partial(run, module) for module in branches.modules)
    return pl.cond(pl.reshape(as_type(condition, bool), ()), if_true, if_false)


def _lower(call: Call, given: Sequence[Any], named: dict[str, Any]) -> Any:
    """Whatever goes wrong here, eager mode gives the right result, or its own error."""
    fake = value_of(call.node)
    is_single = isinstance(fake, torch.Tensor)
    fakes = [fake] if is_single else fake
    try:
        if all(map(_is_known_empty, fakes)):
            results = [None] * len(fakes)
        elif isinstance(call.node.target, Branches):
            results = _choose(call.node.target, *given)
        else:
            target = operator_of(call.node)
            lowering: Any = find_lowering(target)
            positional, keywords = _with_defaults(target._schema, given, named)
            results = lowering(call, *positional, **keywords)
            results = [results] if is_single else results
        fitted = [_fitted(*pair) for pair in zip(results, fakes, strict=True)]
    except Exception as error:
        is_expected = isinstance(error, RefusalError | NodeRefusedError | pl.Error)
        raise NodeRefusedError(call.node, str(error) if is_expected else repr(error)) from error
    return fitted[0] if is_single else fitted


def _with_defaults(
    schema: Any, given: Sequence[Any], named: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    positional, keywords = list(given), {}
    for argument in schema.arguments[len(given) :]:
        value = named.get(argument.name, argument.default_value)
        if not argument.kwarg_only:
            positional.append(value)
        elif argument.name == "generator":
            if value is not None:
                raise RefusalError("it has a generator of its own")
        elif argument.name not in _ABOUT_STORAGE:
            keywords[argument.name] = value
    return positional, keywords


def _is_static(fake: Any) -> bool:
    return all(isinstance(size, int) for size in fake.shape)


def _is_known_empty(fake: Any) -> bool:
    return isinstance(fake, torch.Tensor) and _is_static(fake) and 0 in fake.shape


def _fitted(result: Any, fake: Any) -> Tensor | None:
    """None stands for a result that nothing reads."""
    if _is_known_empty(fake):
        return pl.zeros(tuple(fake.shape), dtype=TYPES[fake.dtype])
    if fake is None or result is None:
        return None
    if fake.ndim == 0:
        result = pl.reshape(result, ())
    is_alike = result.ndim == fake.ndim and all(
        own == size for own, size in zip(result.shape, fake.shape, strict=True) if type(size) is int
    )
    if not is_alike:
        raise RefusalError(f"Plait's result has the shape {result.shape}, not {tuple(fake.shape)}")
    return as_type(result, TYPES[fake.dtype])
