"""The backend behind `torch.compile(model, backend="plait")`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from .._core import ArgumentError
from ._decompositions import decompositions
from ._saved import partition
from ._schedule import Options, schedule

__all__ = ["backend"]


def __dir__() -> list[str]:
    return __all__


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Compiles a graph of Dynamo's. Plait has one way to do that, so `mode` changes nothing.

    With the option `strict`, an operator that Plait lacks is an error. With `pack_weights` false,
    inference reads the weights afresh on each call.
    """
    unknown = sorted(set(options or ()) - set(Options._fields))
    if unknown:
        raise ArgumentError(f"the backend has the options {list(Options._fields)}, not {unknown}")
    compile_graph = functools.partial(_compile, Options(**(options or {})))
    return aot_autograd(
        fw_compiler=compile_graph,
        inference_compiler=functools.partial(compile_graph, is_inference=True),
        partition_fn=partition,
        decompositions=decompositions(),
    )(graph, example_inputs)


def _compile(
    options: Options, module: Any, _inputs: Sequence[Any], *, is_inference: bool = False
) -> Callable[[list[Any]], Any]:
    if is_inference and options.pack_weights:
        _mark_weights(module.graph)
    run = schedule(module, options)

    def call(arguments: list[Any]) -> Any:
        return run(*arguments)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def _mark_weights(graph: Any) -> None:
    """The parameters and buffers that the graph only reads."""
    facts = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    if facts is None:
        return
    inputs = graph.find_nodes(op="placeholder")
    written = {n + len(facts.tokens) for n, x in enumerate(facts.input_info) if x.mutates_data}
    for position in set(facts.static_input_indices) - written:
        inputs[position].meta["plait_is_weight"] = True
