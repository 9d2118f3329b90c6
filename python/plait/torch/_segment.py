"""A part of a graph that runs as one program of Plait's."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch

from .. import _core
from .._arrays import asarray
from .._core import ArgumentError, Tensor
from ._exchange import Form, on_threads_of_torch, put_together, take_apart, to_torch
from ._lowerings import NodeRefusedError, translate
from ._nodes import Node, Order, traced_order, value_of
from ._weights import Bindings, FrozenWeight, Programs

# Past this many combinations of layouts and fixed numbers, the oldest program is forgotten.
_PROGRAM_LIMIT = 64


def tf32_switches() -> tuple[bool, bool]:
    """Whether PyTorch allows TF32 in matrix products, and in convolutions.

    Its older switches show in `fp32_precision` too, but raise once a program has set that one.
    """
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if not hasattr(cudnn, "conv"):  # Before PyTorch 2.9.
        return matmul.allow_tf32, cudnn.allow_tf32
    return matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"


class _Output:
    """How a result lies in memory: as tracing has led the rest of the graph to expect."""

    def __init__(self, node: Node) -> None:
        fake = value_of(node)
        order = traced_order(fake)
        self.order: Order = tuple(range(fake.ndim)) if order is None else order
        if node.meta.get("plait_is_saved_image") and fake.ndim > 2:
            self.order, order = (0, *range(2, fake.ndim), 1), ()
        # Only a copy can have gaps.
        is_static = all(isinstance(x, int) for x in (*fake.shape, *fake.stride()))
        self.strides = (
            fake.stride() if order is None and is_static and 0 not in fake.stride() else None
        )

    def to_torch(self, result: Tensor, is_on_cpu: bool) -> Any:
        tensor = to_torch(result, self.order, is_on_cpu)
        if self.strides is None:
            return tensor
        return tensor.new_empty_strided(tensor.shape, self.strides).copy_(tensor)


class _Failure(NamedTuple):
    """The finisher of a call in which an operand had a value that eager mode refuses."""

    message: str

    def __call__(self, *_: Any) -> NoReturn:
        raise ArgumentError(self.message)


class Segment:
    def __init__(
        self, graph: Any, device: Any, divide: Callable[[Any], Callable[..., Any]]
    ) -> None:
        """`divide` schedules the graph anew, once a node turns out to be beyond Plait."""
        self._graph = graph
        self._divide = divide
        self._divided: Callable[..., Any] | None = None
        self._is_on_cpu = device.type == "cpu"
        self._device = None if self._is_on_cpu else f"cuda:{device.index or 0}"
        self._outputs = [_Output(node) for node in graph.output_node().args[0]]
        inputs = enumerate(graph.find_nodes(op="placeholder"))
        weights = [n for n, node in inputs if node.meta.get("plait_is_weight")]
        self._bindings = Bindings(weights if self._is_on_cpu else [])
        # A program's last result picks one of these. All but the first report a failed check.
        self._finishers: list[Any] = [tuple]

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
        constants, programs = self._bindings.for_call(arguments)
        leaves: list[Any] = []
        forms = tuple(take_apart(x, leaves) for n, x in enumerate(arguments) if n not in constants)
        threads = torch.get_num_threads()
        program = self._program_among(programs, forms, threads)
        with on_threads_of_torch(threads):
            trace = functools.partial(self._trace, constants, forms)
            results: Any = program.call(trace, leaves, self._finishers)
        pairs = zip(self._outputs, results, strict=True)
        return [output.to_torch(result, self._is_on_cpu) for output, result in pairs]

    def _program_among(self, programs: Programs, forms: Any, threads: int) -> _core._Program:
        tf32 = (False, False) if self._is_on_cpu else tf32_switches()
        key = forms, threads, tf32
        program = programs.get(key)
        if program is None:
            for oldest in list(programs)[: 1 - _PROGRAM_LIMIT]:
                programs.pop(oldest, None)
            # PyTorch may wait for the whole device at any time, which would spoil a recording.
            options = _core._DeviceOptions(
                False, tf32[0], cuda_graphs=False, allow_tf32_in_convolutions=tf32[1]
            )
            # A lock would stay held in a forked child. Threads that race here agree on one program.
            program = programs.setdefault(key, _core._Program(self._device, threads, options))
        return program

    def _trace(
        self, constants: dict[int, FrozenWeight], forms: tuple[Form, ...], tensors: list[Tensor]
    ) -> list[Tensor]:
        leaves, given = iter(tensors), iter(forms)
        arguments = [
            constants[n].value() if n in constants else put_together(next(given), leaves)
            for n in range(len(constants) + len(forms))
        ]
        results, checks = translate(self._graph, arguments)
        pairs = zip(results, self._outputs, strict=True)
        laid_out = [_core.permute_dims(result, output.order) for result, output in pairs]
        outcome = asarray(0)
        for message, holds in reversed(checks):
            outcome = _core.where(holds, outcome, self._finisher_for(message))
        return [*_core._with_own_memory(laid_out, tensors), outcome]

    def _finisher_for(self, message: str) -> int:
        if _Failure(message) not in self._finishers:
            self._finishers.append(_Failure(message))
        return self._finishers.index(_Failure(message))
