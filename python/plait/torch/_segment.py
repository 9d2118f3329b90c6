"""A part of a graph that runs as one program of Plait's."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._arrays import asarray
from .._core import Tensor
from ._exchange import Form, on_threads_of_torch, put_together, take_apart, to_torch
from ._lowerings import NodeRefusedError, is_random, translate
from ._nodes import Node, Order, estimate, is_tensor, traced_order, value_of
from ._weights import Bindings, Programs, Snapshot

# Past this many combinations of layouts and fixed numbers, the oldest program is forgotten.
_PROGRAM_LIMIT = 64
_LARGEST_SEED = 2**63 - 1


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
        self._is_random = any(map(is_random, graph.nodes))
        self._bindings = Bindings(self._find_weights() if self._is_on_cpu else [])
        self._lock = threading.Lock()

    def _find_weights(self) -> list[int]:
        sizes = {
            position: math.prod(map(estimate, value_of(node).shape))
            for position, node in enumerate(self._graph.find_nodes(op="placeholder"))
            if node.meta.get("plait_is_weight") and is_tensor(node)
        }
        return sorted(sizes, key=lambda position: -sizes[position])

    def call(self, *arguments: Any) -> Any:
        if self._divided is None:
            try:
                return self._run(arguments)
            except NodeRefusedError as refusal:
                refusal.node.meta["plait_refusal"] = refusal.reason
            self._divided = self._divide(self._graph)
        return self._divided(*arguments)

    def _run(self, arguments: tuple[Any, ...]) -> list[Any]:
        with self._lock:
            constants, programs = self._bindings.for_call(arguments)
        leaves: list[Any] = []
        forms = tuple(take_apart(x, leaves) for n, x in enumerate(arguments) if n not in constants)
        if self._is_random:
            # Drawn from PyTorch's generator, so that `torch.manual_seed` decides it.
            take_apart(torch.randint(_LARGEST_SEED, (), device="cpu"), leaves)
        threads = torch.get_num_threads()
        program = self._program_among(programs, forms, threads)
        with on_threads_of_torch(threads):
            trace = functools.partial(self._trace, constants, forms)
            results: Any = program.call(trace, leaves, [tuple])
        pairs = zip(self._outputs, results, strict=True)
        return [output.to_torch(result, self._is_on_cpu) for output, result in pairs]

    def _program_among(self, programs: Programs, forms: Any, threads: int) -> _core._Program:
        tf32 = (False, False) if self._is_on_cpu else tf32_switches()
        key = forms, threads, tf32
        with self._lock:
            if key not in programs:
                if len(programs) >= _PROGRAM_LIMIT:
                    del programs[next(iter(programs))]
                # PyTorch may wait for the whole device at any time, which would spoil a recording.
                options = _core._DeviceOptions(
                    False, tf32[0], cuda_graphs=False, allow_tf32_in_convolutions=tf32[1]
                )
                programs[key] = _core._Program(self._device, threads, options)
            return programs[key]

    def _trace(
        self, constants: dict[int, Snapshot], forms: tuple[Form, ...], tensors: list[Tensor]
    ) -> list[Tensor]:
        leaves, given = iter(tensors), iter(forms)
        arguments = [
            constants[n].value() if n in constants else put_together(next(given), leaves)
            for n in range(len(constants) + len(forms))
        ]
        results = translate(self._graph, arguments, next(leaves, None))
        pairs = zip(results, self._outputs, strict=True)
        laid_out = [_core.permute_dims(result, output.order) for result, output in pairs]
        # The last one says which of the program's finishers to use.
        return [*_core._with_own_memory(laid_out, tensors), asarray(0)]
