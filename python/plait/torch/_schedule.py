"""Divides a graph between Plait and PyTorch.

Runs of nodes that Plait can translate become segments, each one program. Views and arithmetic on
sizes cost nothing, so each segment that needs one has its own copy, and so does PyTorch. A result
that is a view is thereby made by PyTorch from its base, and aliases what it would in eager mode.
"""

import functools
import operator
import warnings
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx

from .._core import UnsupportedError
from .._devices import FallbackWarning
from ._branches import absorb_branches
from ._draws import new_seed, operator_of
from ._exchange import in_order
from ._lowerings import why_not_lowered
from ._nodes import Node, is_item, is_number, is_tensor, is_view, tensors_of, traced_order, value_of
from ._segment import Segment

# PyTorch runs these, but they compute nothing that Plait could.
_ASSERTIONS = ("aten._assert", "aten.sym_constrain_range", "aten._linalg_check_errors")
_BOOKKEEPING = (*_ASSERTIONS, "aten._local_scalar_dense", "_c10d_")
_reported: set[str] = set()


class Options(NamedTuple):
    strict: bool = False
    pack_weights: bool = False


@dataclass(eq=False)
class _Run:
    """The nodes of one segment."""

    device: Any
    nodes: list[Node] = field(default_factory=list)


def schedule(module: Any, options: Options) -> Callable[..., Any]:
    absorb_branches(module)
    division = _Division(module.graph, options)
    forward: Callable[..., Any] = _Assembler(module, division, options).assemble().forward
    return forward


def _name_of(node: Node) -> str:
    """An operator with effects, or one that writes to its operands, comes inside a wrapper."""
    target = operator_of(node)
    operators = [x for x in (target, *node.args) if isinstance(x, torch._ops.OpOverload)]
    return str(operators[0] if operators else getattr(target, "__name__", target))


def _report(node: Node, reason: str, options: Options) -> None:
    name = _name_of(node)
    devices = {x.device for other in (node, *node.all_input_nodes) for x in tensors_of(other)}
    is_transfer = len(devices) > 1 and name.startswith(("aten._to_copy", "aten.copy"))
    is_arithmetic = not tensors_of(node) and not any(map(is_tensor, node.all_input_nodes))
    is_about_sizes = is_arithmetic or name.startswith("aten.sym_")
    if is_view(node) or is_item(node) or is_transfer or is_about_sizes:
        return
    if not name.startswith(_BOOKKEEPING) and node.target is not new_seed:
        report_fallback(name, reason, options, key=name)


def report_fallback(name: str, reason: str, options: Options, *, key: str) -> None:
    """Warns once for each key, or raises under the option `strict`."""
    if options.strict:
        raise UnsupportedError(f"Plait cannot compile {name}: {reason}")
    if key not in _reported:
        _reported.add(key)
        warnings.warn(f"{name} runs in eager PyTorch: {reason}", FallbackWarning, stacklevel=1)


class _Division:
    """Who computes each node. One that is in neither `steps` nor a run is copied where needed."""

    def __init__(self, graph: Any, options: Options) -> None:
        self.steps: list[Node | _Run] = []
        self.run_of: dict[Node, _Run] = {}
        # The nodes whose values are in memory, behind each one that is copied.
        self.roots: dict[Node, list[Node]] = {}
        self._open: _Run | None = None
        for node in graph.nodes:
            if node.op == "call_function":
                self._place(node, options)
            elif node.op != "output":
                self.steps.append(node)
        self._close()

    def roots_of(self, nodes: list[Node]) -> list[Node]:
        return list(dict.fromkeys(root for node in nodes for root in self.roots.get(node, [node])))

    def _place(self, node: Node, options: Options) -> None:
        sources = self.roots_of(node.all_input_nodes)
        if is_item(node):
            return self._place_item(node, sources)
        reason = why_not_lowered(node)
        if reason is not None:
            _report(node, reason, options)
            # Otherwise it can go before the run, which stays whole.
            if self._open and any(self.run_of.get(x) is self._open for x in sources):
                self._close()
            self.steps.append(node)
        elif is_view(node) or is_number(node):
            self.roots[node] = sources
        else:
            self._add_to_run(node)

    def _place_item(self, node: Node, sources: list[Node]) -> None:
        whole = node.args[0]
        if whole in self.roots:
            self.roots[node] = sources
        elif whole in self.run_of:
            self.run_of[node] = self.run_of[whole]
            self.run_of[node].nodes.append(node)
        else:
            self.steps.append(node)

    def _add_to_run(self, node: Node) -> None:
        device = tensors_of(node)[0].device
        if self._open is None or self._open.device != device:
            self._close()
            self._open = _Run(device)
        self._open.nodes.append(node)
        self.run_of[node] = self._open

    def _close(self) -> None:
        if self._open is not None:
            self.steps.append(self._open)
        self._open = None


class _Assembler:
    """Builds the graph that PyTorch runs: its own nodes, and a call for each segment."""

    def __init__(self, module: Any, division: _Division, options: Options) -> None:
        self._module, self._division, self._options = module, division, options
        self._graph = fx.Graph()
        self._values: dict[Node, Node] = {}
        self._output = module.graph.output_node()
        self._position = {node: number for number, node in enumerate(module.graph.nodes)}
        steps = division.steps
        eager = [x for step in steps if not isinstance(step, _Run) for x in step.all_input_nodes]
        views = [x for x in self._output.all_input_nodes if x in division.roots]
        # PyTorch's own operators count on the strides that they were traced with.
        self._read_by_torch = set(division.roots_of(eager + views))
        self._stored = self._read_by_torch | set(self._output.all_input_nodes)
        for run in steps:
            if isinstance(run, _Run):
                self._stored.update(self._inputs_of(run))

    def assemble(self) -> Any:
        for step in self._division.steps:
            if isinstance(step, _Run):
                self._add_segment(step)
            else:
                self._values[step] = self._graph.node_copy(step, self._for_torch)
        self._graph.output(fx.map_arg(self._output.args[0], self._for_torch))
        return fx.GraphModule(self._module, self._graph)

    def _inputs_of(self, run: _Run) -> list[Node]:
        roots = self._division.roots_of([x for node in run.nodes for x in node.all_input_nodes])
        return [root for root in roots if self._division.run_of.get(root) is not run]

    def _missing_for(self, wanted: Node, present: Container[Node]) -> list[Node]:
        """The node and all that it needs, short of the present ones, in the graph's order."""
        missing: set[Node] = set()
        pending = [wanted]
        while pending:
            node = pending.pop()
            if node not in present and node not in missing:
                missing.add(node)
                pending += node.all_input_nodes
        return sorted(missing, key=self._position.__getitem__)

    def _for_torch(self, node: Node) -> Node:
        for missing in self._missing_for(node, self._values):
            self._values[missing] = self._graph.node_copy(missing, self._for_torch)
        value = self._values[node]
        if node.meta.get("plait_may_be_reordered") and node in self._read_by_torch:
            order = traced_order(value_of(node)) if is_tensor(node) else None
            if order is not None and len(order) > 2 and value.target is not in_order:
                value = self._values[node] = self._graph.call_function(in_order, (value, order))
        return value

    def _add_segment(self, run: _Run) -> None:
        inputs, outputs = self._inputs_of(run), [x for x in run.nodes if x in self._stored]
        if not outputs:
            return
        segment = Segment(
            self._extract(inputs, outputs, run),
            run.device,
            functools.partial(_schedule_part, options=self._options),
        )
        results = self._graph.call_function(segment.call, tuple(self._values[x] for x in inputs))
        for number, node in enumerate(outputs):
            self._values[node] = self._graph.call_function(operator.getitem, (results, number))

    def _extract(self, inputs: list[Node], outputs: list[Node], run: _Run) -> Any:
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node, copy in copies.items():
            copy.meta = dict(node.meta)
        for node in sorted(run.nodes, key=self._position.__getitem__):
            for missing in self._missing_for(node, copies):
                copies[missing] = graph.node_copy(missing, copies.__getitem__)
            if node in self._read_by_torch:
                copies[node].meta.pop("plait_is_saved_image", None)
                copies[node].meta.pop("plait_is_only_saved", None)
        for node in outputs:
            replaced = copies[node].meta["plait_replaced_argument"] = self._replaced_by(
                node, inputs, run
            )
            if replaced is None:
                # The segment may be divided again, and its last part is not the graph's last.
                copies[node].meta.pop("plait_new_state", None)
        graph.output(tuple(copies[node] for node in outputs))
        return graph

    def _replaced_by(self, node: Node, inputs: list[Node], run: _Run) -> int | None:
        """The input that `node` may overwrite, if nothing can fail or read that afterwards."""
        state = node.meta.get("plait_new_state")
        if state is None or run is not self._division.steps[-1] or node in self._read_by_torch:
            return None
        old = [n for n, x in enumerate(inputs) if x.meta.get("plait_old_state") == state]
        return old[0] if old and inputs[old[0]] not in self._read_by_torch else None


def _schedule_part(graph: Any, options: Options) -> Callable[..., Any]:
    return schedule(fx.GraphModule(torch.nn.Module(), graph), options)
