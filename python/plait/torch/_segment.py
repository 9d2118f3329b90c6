"""A part of a graph that runs as one program of Plait's."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._core import ArgumentError, Tensor
from .._devices import use_device
from .._program import Delivery, Trace, new_key
from ._exchange import Layout, on_threads_of_torch, put_together, take_apart
from ._lowerings import NodeRefusedError, translate
from ._outputs import Output
from ._weights import FrozenWeight, freeze

# The number of specialisations that a segment keeps. Alike modules share a segment, and under
# `pack_weights` each has specialisations of its own.
_CAPACITY = 1024


def tf32_switches() -> tuple[bool, bool]:
    """Whether PyTorch allows TF32 in matrix products, and in convolutions.

    Its older switches show in `fp32_precision` too, but raise once a program has set that one.
    """
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if not hasattr(cudnn, "conv"):  # Before PyTorch 2.9.
        return matmul.allow_tf32, cudnn.allow_tf32
    return matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"


def _follow_switches(device: str | None) -> contextlib.AbstractContextManager[Any]:
    if device is None:
        products = getattr(torch.backends.mkldnn, "matmul", None)  # From PyTorch 2.9 on.
        if products is None or products.fp32_precision != "bf16":
            return contextlib.nullcontext()
        return use_device("cpu", allow_bfloat16=True)
    in_products, in_convolutions = tf32_switches()
    options = _core._DeviceOptions(
        False, in_products, cuda_graphs=False, allow_tf32_in_convolutions=in_convolutions
    )
    return contextlib.closing(_core._DeviceScope(device, options))


def _unless_failed(messages: list[str], results: list[Tensor], _: Any) -> list[Tensor]:
    """The last result is the number of the first check that failed, counted from 1."""
    if failed := results.pop().item():
        raise ArgumentError(messages[int(failed) - 1])
    return results


class _Pattern:
    """The calls whose arguments have the same layouts and the same frozen weights."""

    def __init__(
        self, program: _core._Program, layouts: tuple[Layout, ...], frozen: dict[int, FrozenWeight]
    ) -> None:
        self.layouts, self.frozen, self.key = layouts, frozen, new_key()
        self._program = weakref.ref(program)
        for weight in frozen.values():
            weight.users.add(self)

    def forget(self) -> None:
        if program := self._program():
            program.forget(self.key)


class Segment:
    def __init__(
        self, graph: Any, device: Any, divide: Callable[[Any], Callable[..., Any]]
    ) -> None:
        """`divide` schedules the graph anew, once a node turns out to be beyond Plait."""
        self._graph = graph
        self._divide = divide
        self._divided: Callable[..., Any] | None = None
        is_on_cpu = device.type == "cpu"
        self._device = None if is_on_cpu else f"cuda:{device.index or 0}"
        self._outputs = [Output(node, is_on_cpu) for node in graph.output_node().args[0]]
        inputs = enumerate(graph.find_nodes(op="placeholder"))
        self._weights = [n for n, node in inputs if node.meta.get("plait_is_weight") and is_on_cpu]
        # PyTorch may wait for the whole device at any time, which would spoil a recording.
        options = _core._DeviceOptions(False, False, cuda_graphs=False)
        self._program = _core._Program(
            self._device, torch.get_num_threads(), options, True, _CAPACITY
        )
        self._patterns: weakref.WeakValueDictionary[Any, _Pattern] = weakref.WeakValueDictionary()

    def call(self, *arguments: Any) -> Any:
        if self._divided is not None:
            return self._divided(*arguments)
        try:
            return self._run(arguments)
        except NodeRefusedError as refusal:
            node = refusal.node
            node.meta["plait_refusal"] = refusal.reason
        try:
            divided = self._divide(self._graph)
        finally:
            node.meta.pop("plait_refusal", None)
        # If eager mode refuses these arguments too, they were at fault, and Plait keeps the node.
        results = divided(*arguments)
        self._divided = divided
        return results

    def _run(self, arguments: tuple[Any, ...]) -> list[Any]:
        frozen = {n: freeze(arguments[n]) for n in self._weights}
        leaves: list[Any] = []
        layouts = tuple(take_apart(x, leaves) for n, x in enumerate(arguments) if n not in frozen)
        description = layouts, *frozen.values()
        pattern = self._patterns.get(description) or self._patterns.setdefault(
            description, _Pattern(self._program, layouts, frozen)
        )
        allocated: list[Any] = [None] * len(self._outputs)

        def allocate(shapes: list[list[int] | None]) -> list[tuple[int, int]]:
            allocated[:] = map(Output.allocate, self._outputs, shapes)
            blocks = [(0, 0) if x is None else (x.data_ptr(), x.nbytes) for x in allocated]
            # The outcome of the checks may follow the outputs.
            return [*blocks, (0, 0)]

        threads, trace = torch.get_num_threads(), functools.partial(self._trace, pattern)
        with on_threads_of_torch(threads), _follow_switches(self._device):
            results: Any = self._program.call(trace, pattern.key, leaves, None, threads, allocate)
        return [
            output.finish(result, arguments) if tensor is None else tensor
            for output, result, tensor in zip(self._outputs, results, allocated, strict=True)
        ]

    def _trace(self, pattern: _Pattern, tensors: list[Tensor]) -> Trace:
        leaves, layouts, frozen = iter(tensors), iter(pattern.layouts), pattern.frozen
        arguments = [
            frozen[n].value() if n in frozen else put_together(next(layouts), leaves)
            for n in range(len(frozen) + len(pattern.layouts))
        ]
        with contextlib.closing(_core._DefaultDtypeScope("float32")):
            results, checks = translate(self._graph, arguments)
        pairs = zip(results, self._outputs, strict=True)
        laid_out = [_core.permute_dims(result, output.order) for result, output in pairs]
        if not checks:
            return Trace(laid_out, self._donations(arguments, tensors), Delivery(tuple, pattern))
        # These fail the call only once it has run, so it may not write to its arguments.
        outcome: Any = 0
        for number, (_, holds) in reversed(list(enumerate(checks, 1))):
            outcome = _core.where(holds, outcome, number)
        unflatten = functools.partial(_unless_failed, [message for message, _ in checks])
        return Trace([*laid_out, outcome], (), Delivery(unflatten, pattern))

    def _donations(self, arguments: list[Any], leaves: list[Tensor]) -> list[tuple[int, int]]:
        """Only a row-major argument is a leaf itself."""
        positions = {id(leaf): n for n, leaf in enumerate(leaves)}
        return [
            (positions[id(arguments[output.replaced])], n)
            for n, output in enumerate(self._outputs)
            if output.replaced is not None and id(arguments[output.replaced]) in positions
        ]
