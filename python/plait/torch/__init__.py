"""The backend behind `torch.compile(model, backend="plait")`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from .._core import ArgumentError
from ._decompositions import decompositions
from ._draws import new_seed, seed_draws
from ._hazards import (
    HazardError,
    check_no_overlap,
    check_no_tangents,
    check_not_replaying_eager_draws,
)
from ._saved import partition
from ._schedule import Options, report_fallback, schedule
from ._weights import mark_weights
from ._writes import WriteBack, return_mutations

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

    With the option `strict`, an operator that Plait lacks is an error. With `pack_weights`, the
    caller promises that parameters and buffers stay as they are, and inference packs them once.
    """
    unknown = sorted(set(options or ()) - set(Options._fields))
    if unknown:
        raise ArgumentError(f"the backend has the options {list(Options._fields)}, not {unknown}")
    chosen = Options(**(options or {}))
    compile_both = aot_autograd(
        fw_compiler=functools.partial(_compile_forward, chosen),
        bw_compiler=functools.partial(_compile_backward, chosen),
        inference_compiler=functools.partial(_compile_inference, chosen),
        partition_fn=partition,
        decompositions=decompositions(),
    )
    # With this setting, dead code elimination keeps the unused draws, which take a seed too.
    with torch._inductor.config.patch(fallback_random=True):
        compiled = compile_both(_inline_regions(graph), example_inputs)

    @functools.wraps(compiled)
    def call(*arguments: Any) -> Any:
        try:
            check_no_tangents(arguments)
            return compiled(*arguments)
        except HazardError as hazard:
            reason = str(hazard)
        report_fallback("a whole graph", reason, chosen, key=reason)
        return graph(*arguments)

    return call


def _inline_regions(graph: Any) -> Any:
    """A `nested_compile_region` would otherwise run eagerly in training, with other draws."""
    try:
        from torch._higher_order_ops.passes.inline_invoke_subgraph import inline_invoke_subgraph
    except ImportError:  # Older versions of PyTorch lack this pass.
        return graph
    return inline_invoke_subgraph(graph)


def _compile_forward(options: Options, module: Any, _inputs: Sequence[Any]) -> Any:
    write_back = WriteBack(module.graph, _updates(), may_donate=True)
    run, written = schedule(module, options), _written_inputs()
    is_random = any(node.target is new_seed for node in module.graph.nodes)

    def checked(*arguments: Any) -> Any:
        if written:
            check_no_overlap(arguments, written)
        if is_random:
            check_not_replaying_eager_draws()
        return write_back.run(run, arguments)

    return make_boxed_func(checked)


def _compile_backward(options: Options, module: Any, _inputs: Sequence[Any]) -> Any:
    updates = return_mutations(module.graph)
    write_back = WriteBack(module.graph, updates, may_donate=False)
    run = schedule(module, options)

    def updating(*arguments: Any) -> Any:
        results = write_back.run(run, arguments)
        for position, result in updates.items():
            arguments[position].copy_(results[result])
        return results[: len(results) - len(updates)]

    return make_boxed_func(updating)


def _compile_inference(options: Options, module: Any, inputs: Sequence[Any]) -> Any:
    seed_draws(module)
    if options.pack_weights:
        mark_weights(module.graph, _written_inputs())
    return _compile_forward(options, module, inputs)


def _written_inputs() -> set[int]:
    """The positions of the inputs that the forward graph being compiled writes to."""
    facts = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    if facts is None:
        return set()
    return {n + len(facts.tokens) for n, x in enumerate(facts.input_info) if x.mutates_data}


def _updates() -> dict[int, int]:
    """For each input whose elements alone are mutated, the position of the output that has them."""
    facts = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    if facts is None:
        return {}
    first = len(facts.tokens)
    return {
        first + position: first + result
        for result, position in enumerate(facts.mutated_inp_runtime_indices)
        if (x := facts.input_info[position]).mutates_data
        and not (x.mutates_metadata or x.mutates_storage_metadata)
    }
